"""Ranks that are processes: shared arrays, signals, threads and faults."""

import sys

import pytest
from processes import on_processes, run


def test_arrays_from_zeros_are_not_copied_and_outlive_the_communicator():
    program = """
        import allfold
        comm = allfold.init()
        x = comm.zeros((512, 1024))
        x += comm.rank + 1
        comm.allreduce(x)
        comm.close()
        del comm
        assert x.shape == (512, 1024) and (x == 3).all()
    """
    launch = [sys.executable, "-m", "allfold", "run", "-n", 2, sys.executable, "-c"]
    result = run(*launch, "if 1:" + program, env={"ALLFOLD_LOG": "1"})
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("path=no-copy") == 2


WAITS = ["copy.allreduce(np.ones(1))", "copy.allreduce(np.ones(10**6))", "copy.zeros(1)"]
WAITS += ["copy.receive(np.ones(1))", "copy.start.barrier().wait()"]


@pytest.mark.parametrize("link", ["shm", "tcp"])
@pytest.mark.parametrize("wait", WAITS)
def test_ctrl_c_ends_a_wait_while_other_threads_run(wait, link):
    program = f"""
        copy = comm.duplicate()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if comm.rank == 1:
            try:
                threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
                {wait}
            except KeyboardInterrupt:
                say("interrupted")
        comm.barrier()
        try:
            copy.receive(np.ones(1))
        except allfold.AbortedError as error:
            say(error)
        comm.barrier()
    """
    lines = on_processes(2, program, env={"ALLFOLD_LINK": link})
    assert lines == ["interrupted", "rank 1 was interrupted", "rank 1 was interrupted"]


def test_a_handler_that_does_not_raise_leaves_the_call_alone():
    program = """
        def handle(*_):
            try:
                comm.barrier()
            except allfold.ArgumentError as error:
                say(error)
            side.barrier()
        side = comm.duplicate()
        if comm.rank == 1:
            signal.signal(signal.SIGALRM, handle)
            signal.setitimer(signal.ITIMER_REAL, 0.5)
        else:
            side.barrier()
        comm.allreduce(x := np.ones(1))
        say(x)
    """
    refusal = "a signal handler cannot use what its thread is waiting for"
    assert on_processes(2, program) == ["[2.]", "[2.]", refusal]


def test_closing_ends_another_threads_wait():
    program = """
        copy = comm.duplicate()
        if comm.rank == 0:
            threading.Timer(0.3, copy.close).start()
            try:
                copy.barrier()
            except allfold.Error as error:
                say(isinstance(error, allfold.AbortedError) or "closed" in str(error))
        comm.barrier()
    """
    assert on_processes(2, program) == ["True"]


def test_threads_that_share_a_communicator_take_turns():
    program = """
        def add_up():
            for _ in range(300):
                comm.allreduce(x := np.ones(3000))
                assert (x == 2).all()
            say("done")
        for thread in [threading.Thread(target=add_up) for _ in range(3)]:
            thread.start()
    """
    assert on_processes(2, program) == ["done"] * 6


def test_errors_name_the_rank_and_survivors_go_on():
    program = """
        copy = comm.duplicate()
        try:
            copy.allreduce(np.ones(3 + (comm.rank == 2)))
        except allfold.MismatchError as error:
            assert "but 4 on rank 2" in str(error)
        comm.barrier()
        if comm.rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        try:
            comm.barrier()
        except allfold.PeerError as error:
            assert "rank 1 has died" in str(error)
        left = comm.shrink()
        left.allreduce(x := np.array(comm.rank + 1))
        say(left, x)
    """
    wanted = [f"<allfold.Communicator: rank {rank} of 2> 4" for rank in range(2)]
    assert on_processes(3, program, "--keep-going") == wanted


def test_a_timeout_and_a_forked_child():
    program = """
        copy = comm.duplicate()
        if comm.rank == 0:
            if (child := os.fork()) == 0:
                try:
                    comm.barrier()
                except allfold.ArgumentError as error:
                    say("forked child" in str(error))
                sys.exit()
            os.waitpid(child, 0)
            copy.set_timeout(0.2)
            try:
                copy.barrier()
            except TimeoutError as error:
                say("waiting for rank 1" in str(error))
        comm.barrier()
    """
    assert on_processes(2, program) == ["True", "True"]


def test_joining_through_an_exchange():
    program = """
        def exchange(own):
            comm.allgather(own, everyones := bytearray(len(own) * 3))
            return bytes(everyones)
        second = allfold.init(rank=comm.rank, size=3, exchange=exchange)
        second.allreduce(x := np.ones(1))
        for bad in (lambda own: own, lambda own: 1 / 0):
            try:
                allfold.init(rank=comm.rank, size=3, exchange=bad)
            except (allfold.ArgumentError, ZeroDivisionError) as error:
                say(x, type(error).__name__)
    """
    assert on_processes(3, program) == ["[3.] ArgumentError"] * 3 + ["[3.] ZeroDivisionError"] * 3
