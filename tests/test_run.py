"""`allfold run`, `allfold info` and the tool's help."""

import os
import pty
import re
import signal
import subprocess
import sys
import time
import unittest

from tool import BUILD, TOOL, allfold

EXAMPLE = BUILD / "examples" / "allreduce"


def shell(ranks, script, **options):
    return allfold("run", "-n", ranks, "--", "sh", "-c", script, **options)


def start(ranks, script):
    """Returns the job once each rank has printed a line, and those lines."""
    job = subprocess.Popen(
        [TOOL, "run", "-n", str(ranks), "--", "sh", "-c", script],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    return job, [job.stdout.readline() for _ in range(ranks)]


def is_gone(pid):
    for _ in range(1000):
        if not os.path.exists(f"/proc/{pid}"):
            return True
        time.sleep(0.01)
    return False


class Launching(unittest.TestCase):
    def test_ranks_know_who_they_are_and_only_the_first_reads_input(self):
        result = shell(3, 'echo "$ALLFOLD_RANK/$ALLFOLD_SIZE:$(cat)"', input="text")
        self.assertEqual(sorted(result.stdout.split()), ["0/3:text", "1/3:", "2/3:"])
        self.assertEqual((result.returncode, result.stderr), (0, ""))

    def test_arguments_stay_text(self):
        result = allfold("run", "-n", 1, "printf", "%s|", "a b", "$HOME", "-n", "*", "")
        self.assertEqual(result.stdout, "a b|$HOME|-n|*||")

    def test_the_first_failure_counts_and_survivors_get_time_to_report(self):
        result = shell(
            3,
            "case $ALLFOLD_RANK in 0) sleep 0.5; echo reported; exit 9;; 1) exit 7;; "
            "2) exec sleep 1000;; esac",
        )
        self.assertEqual((result.returncode, result.stdout), (7, "reported\n"))
        self.assertIn("rank 1 exited with status 7", result.stderr)
        self.assertIn("killing the 1 rank still running", result.stderr)

    def test_death_by_signal(self):
        result = shell(2, "[ $ALLFOLD_RANK = 0 ] || kill -KILL $$")
        self.assertEqual(result.returncode, 128 + signal.SIGKILL)
        self.assertIn("rank 1 was ended by signal 9", result.stderr)

    def test_a_missing_command(self):
        result = allfold("run", "-n", 2, "--", "./no-such-program")
        self.assertEqual(result.returncode, 127)
        self.assertIn("cannot run ./no-such-program", result.stderr)

    def test_signals_are_passed_on(self):
        for name in ["TERM", "INT", "HUP", "USR1"]:
            job, _ = start(2, f"trap 'echo got; exit 0' {name}; echo; sleep 1000 & wait")
            job.send_signal(signal.Signals["SIG" + name])
            self.assertEqual(job.communicate(timeout=60)[0], "got\ngot\n")
            self.assertEqual(job.returncode, 0)

    def test_an_interrupt_from_the_terminal_comes_once(self):
        program = (
            "import signal; signal.pthread_sigmask(signal.SIG_BLOCK, [2]); print('ready'); "
            "signal.sigwait([2]); print('again', signal.sigtimedwait([2], 0.5))"
        )
        pid, terminal = pty.fork()
        if pid == 0:
            os.execv(TOOL, [TOOL, "run", "-n", "1", sys.executable, "-c", program])
        with open(terminal, "r+b", buffering=0) as screen:
            self.assertIn(b"ready", screen.readline())
            screen.write(b"\x03")
            self.assertIn(b"again None", screen.readline())
            self.assertEqual(os.waitpid(pid, 0)[1], 0)

    def test_nothing_is_left_behind(self):
        result = shell(2, "setsid sh -c 'sleep 1000 & echo $!; wait' & sleep 0.3; echo $!")
        self.assertEqual((result.returncode, len(result.stdout.split())), (0, 4))
        self.assertTrue(all(is_gone(pid) for pid in result.stdout.split()))

    def test_nothing_is_left_when_the_launcher_is_killed(self):
        job, lines = start(2, "sleep 1000 & echo $$ $!; wait")
        job.kill()
        job.communicate(timeout=60)
        self.assertTrue(all(is_gone(pid) for line in lines for pid in line.split()))

    def test_a_rank_that_exits_before_joining_is_named(self):
        for absent in (0, 2):
            result = shell(3, f'[ $ALLFOLD_RANK = {absent} ] || exec "$P"', env={"P": str(EXAMPLE)})
            self.assertEqual(result.returncode, 1)
            reports = re.findall(r"ranks? ([\d, ]+) exited before all ranks", result.stderr)
            self.assertEqual([str(absent) in ranks for ranks in reports], [True, True])

    def test_jobs_with_one_environment_stay_apart(self):
        jobs = [
            subprocess.Popen([TOOL, "run", "-n", "2", EXAMPLE], stdout=subprocess.PIPE, text=True)
            for _ in range(4)
        ]
        for job in jobs:
            self.assertEqual(job.communicate(timeout=120)[0].count(" 0.833333373"), 6)
            self.assertEqual(job.returncode, 0)

    def test_one_launch_serves_programs_in_a_row(self):
        result = shell(2, '"$P" && "$P"', env={"P": str(EXAMPLE)})
        self.assertEqual((result.returncode, result.stdout.count("2 ranks")), (0, 6))

    def test_the_log_names_algorithm_and_times(self):
        result = allfold("run", "-n", 2, EXAMPLE, env={"ALLFOLD_LOG": "1"})
        times = r" lanes=1 waiting=[\d.]+us folding=[\d.]+us"
        self.assertRegex(
            result.stderr,
            r"rank 1: allreduce \(call 1\) count=1 type=f32 op=sum algorithm=full path=inline"
            + times,
        )
        self.assertRegex(result.stderr, "count=4194304 .* algorithm=sharded path=no-copy" + times)


class Binding(unittest.TestCase):
    def shares(self, machine, ranks):
        result = allfold("run", "-n", ranks, "--dry-run", env={"HWLOC_SYNTHETIC": machine})
        self.assertEqual(result.returncode, 0, result.stderr)
        return [line.split()[-1] for line in result.stdout.splitlines()]

    def test_equal_shares_that_cross_no_numa_boundary(self):
        two = "pack:2 [numa] core:8 pu:1"
        self.assertEqual(self.shares(two, 1), ["0-15"])
        self.assertEqual(self.shares(two, 2), ["0-7", "8-15"])
        self.assertEqual(self.shares(two, 3), ["0-3", "4-7", "8-11"])
        self.assertEqual(self.shares(two, 6), ["0-1", "2-3", "4-5", "8-9", "10-11", "12-13"])
        self.assertEqual(self.shares(two, 16), [str(cpu) for cpu in range(16)])

    def test_few_ranks_get_whole_nodes(self):
        four = "pack:2 numa:2 core:3 pu:1"
        self.assertEqual(self.shares(four, 2), ["0-5", "6-11"])
        self.assertEqual(self.shares(four, 3), ["0-2", "3-5", "6-8"])

    def test_hardware_threads_stay_with_their_core_while_cores_last(self):
        machine = "pack:1 [numa] core:2 pu:2(indexes=0,2,1,3)"
        self.assertEqual(self.shares(machine, 2), ["0,2", "1,3"])
        self.assertEqual(self.shares(machine, 4), ["0", "2", "1", "3"])

    def test_more_ranks_than_cpus_share_their_node(self):
        self.assertEqual(self.shares("pack:2 [numa] core:2 pu:1", 6), 3 * ["0-1"] + 3 * ["2-3"])

    def test_two_memories_with_the_same_cpus(self):
        self.assertEqual(self.shares("pack:2 [numa] [numa] core:2 pu:1", 4), ["0", "1", "2", "3"])

    def masks(self, ranks, *options, allowed):
        program = "import os; os.write(1, b'%a\\n' % sorted(os.sched_getaffinity(0)))"
        result = allfold(
            *("run", "-n", ranks, *options, sys.executable, "-c", program),
            preexec_fn=lambda: os.sched_setaffinity(0, allowed),
        )
        return sorted(result.stdout.splitlines())

    def test_on_this_machine(self):
        cpus = sorted(os.sched_getaffinity(0))[:2]
        self.assertEqual(self.masks(len(cpus), allowed=cpus), sorted(str([c]) for c in cpus))
        self.assertEqual(self.masks(2, "--bind", "None", allowed=cpus), 2 * [str(cpus)])
        self.assertEqual(self.masks(2, allowed=cpus[-1:]), 2 * [str(cpus[-1:])])


class Usage(unittest.TestCase):
    def test_help(self):
        for command in [[], ["run"], ["bench"], ["info"]]:
            result = allfold(*command, "--help")
            self.assertEqual(result.returncode, 0)
            self.assertTrue(result.stdout.startswith(" ".join(["Usage: allfold", *command])))

    def test_mistakes_are_named(self):
        for arguments, text in [
            (["fly"], 'no command "fly"'),
            (["run", "true"], "needs -n"),
            (["run", "-n", "2"], "needs a command"),
            (["run", "-n", "0", "true"], "from 1 to 4096"),
            (["run", "-n", "2x", "true"], '"2x"'),
            (["run", "-n"], "-n needs a value"),
            (["run", "--np", "2"], "no option --np"),
            (["run", "-n", "2", "--bind", "numa", "true"], "cores or none"),
        ]:
            result = allfold(*arguments)
            self.assertEqual(result.returncode, 2)
            self.assertIn(text, result.stderr)

    def test_info(self):
        self.assertRegex(
            allfold("info").stdout,
            r"version: +\d+\.\d+\.\d+\ninstruction set: +\w+ .*\ncores: +\d+.*\n.*\n"
            r"shm: +yes\ntcp: +yes\nucx: +yes\n",
        )
