"""Creating a group through PyTorch's store: stale entries, restarts and secrets."""

import multiprocessing
import textwrap
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from processes import TORCHRUN, succeed

import allfold
from allfold.torch._joining import StoreExchange, create_communicators


@pytest.fixture
def store_path(tmp_path):
    return tmp_path / "store"


def open_store(path):
    return dist.FileStore(str(path), -1)


def join_and_sum(store_path, size):
    """This process is rank 0."""

    def run_rank(rank):
        store = open_store(store_path)
        comm, _ = create_communicators(store, rank, size, timedelta(minutes=1), "0", [])
        comm.allreduce(x := torch.tensor(rank + 1))
        assert x == size * (size + 1) // 2

    context = multiprocessing.get_context("fork")
    children = [context.Process(target=run_rank, args=(rank,)) for rank in range(1, size)]
    for child in children:
        child.start()
    run_rank(0)
    for child in children:
        child.join()
        assert child.exitcode == 0


def test_successful_join_leaves_no_entry_and_can_be_repeated(store_path):
    for _ in range(3):
        join_and_sum(store_path, 3)
        entries = open_store(store_path).list_keys()
        assert not [entry for entry in entries if "allfold/" in entry]


@pytest.mark.parametrize("present", [[0], [1], [0, 2], [1, 2]])
def test_join_names_absent_global_ranks_and_the_next_attempt_succeeds(store_path, present):
    store, global_ranks = open_store(store_path), [4, 6, 9]
    for count, rank in enumerate(present, 1):
        absent = [each for i, each in enumerate(global_ranks) if i not in present[:count]]
        with pytest.raises(allfold.TimeoutError, match=rf"ranks? {str(absent)[1:-1]} to join"):
            create_communicators(store, rank, 3, timedelta(seconds=0.05), "1", global_ranks)
    join_and_sum(store_path, 3)


def test_join_ignores_all_entries_of_an_attempt_that_ended_before_its_cleanup(
    store_path, monkeypatch
):
    monkeypatch.setattr(StoreExchange, "delete_entries", lambda self: None)
    for size in (3, 3, 2, 4):
        join_and_sum(store_path, size)


def test_file_store_holds_no_bytes_of_the_exchange(store_path, monkeypatch):
    gather_bytes, plaintexts = StoreExchange.gather_bytes, []

    def record_plaintext(self, local):
        plaintexts.append(local)
        return gather_bytes(self, local)

    monkeypatch.setattr(StoreExchange, "gather_bytes", record_plaintext)
    join_and_sum(store_path, 3)
    contents = store_path.read_bytes()
    windows = [text[i : i + 16] for text in plaintexts for i in range(len(text) - 15)]
    random_windows = [window for window in windows if len(set(window)) >= 12]  # as in a key
    assert random_windows and len(contents) > sum(map(len, plaintexts))
    assert not any(window in contents for window in random_windows)


def test_torchrun_restart_joins_after_a_worker_died_before_init(tmp_path):
    program = """
        import os, sys, time
        from datetime import timedelta
        from pathlib import Path

        marker = Path(sys.argv[1])
        if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0" and os.environ["RANK"] == "1":
            while not marker.exists():
                time.sleep(0.05)
            sys.exit(1)

        import torch, torch.distributed as dist
        from allfold.torch._joining import StoreExchange

        write_entry = StoreExchange._write_entry
        StoreExchange._write_entry = lambda *arguments: (write_entry(*arguments), marker.touch())
        dist.init_process_group("allfold", timeout=timedelta(minutes=1))
        dist.all_reduce(x := torch.tensor(dist.get_rank() + 1))
        os.write(1, f"{os.environ['TORCHELASTIC_RESTART_COUNT']} {x}\\n".encode())
    """
    (script := tmp_path / "worker.py").write_text(textwrap.dedent(program))
    options = ["--nproc-per-node=2", "--max-restarts=1"]
    assert succeed(*TORCHRUN, *options, script, tmp_path / "marker").splitlines() == ["1 3"] * 2
