"""How a process learns its job, rank and size from the variables of launchers, which are mocked."""

import os
import subprocess
import unittest

from tool import BUILD, TOOL, run

RANK = BUILD / "tests" / "rank"
SUM = [RANK, "--sum", 1]
JOB = str(os.getpid())

OPEN_MPI = (
    "OMPI_COMM_WORLD_RANK={rank} OMPI_COMM_WORLD_SIZE={size} OMPI_COMM_WORLD_LOCAL_SIZE={size} "
    "PMIX_RANK={rank} PMIX_NAMESPACE={job}"
)
TORCHRUN = "RANK={rank} WORLD_SIZE={size} LOCAL_WORLD_SIZE={size} TORCHELASTIC_RUN_ID={job}"
SLURM = "SLURM_PROCID={rank} SLURM_STEP_NUM_TASKS={size} SLURM_STEP_NUM_NODES=1 SLURM_JOB_ID={job}"
FLUX = (
    "FLUX_TASK_RANK={rank} FLUX_JOB_SIZE={size} FLUX_JOB_NNODES=1 FLUX_JOB_ID={job} "
    "PMI_RANK={rank} PMI_SIZE={size}"
)
ALLFOLD = "ALLFOLD_RANK={rank} ALLFOLD_SIZE={size} ALLFOLD_JOB={job}"
LAUNCHERS = [ALLFOLD, TORCHRUN, OPEN_MPI, FLUX, SLURM]


def set_variables(launcher, rank=0, size=1, job=JOB):
    """The start of a command that runs the rest with the launcher's variables."""
    return ["env", *launcher.format(rank=rank, size=size, job=job).split()]


# A process in between, as a launcher is.
FORK = ["sh", "-c", '"$@"; exit', "-"]


def start_process(*command):
    return subprocess.Popen(
        [str(word) for word in command],
        env=os.environ | {"ALLFOLD_TIMEOUT": "60"},
        stdout=subprocess.PIPE,
        text=True,
    )


def read_outputs(processes):
    return [process.communicate(timeout=120)[0] for process in processes]


class Launchers(unittest.TestCase):
    def assert_refused(self, command, expected_text):
        result = run(*command, *SUM, env={"ALLFOLD_TIMEOUT": "60"})
        self.assertEqual(result.returncode, 1, command)
        self.assertIn(expected_text, result.stdout)

    def test_concurrent_jobs_of_each_launcher_stay_apart(self):
        for launcher in LAUNCHERS:
            processes = [
                start_process(
                    *set_variables(launcher, rank, 2, f"{JOB}-{value}"), RANK, "--sum", value
                )
                for rank, value in [(0, 1), (1, 100), (1, 1), (0, 100)]
            ]
            expected = ["0/2 2\n", "1/2 200\n", "1/2 2\n", "0/2 200\n"]
            self.assertEqual(read_outputs(processes), expected, launcher)

    def test_a_stale_size_of_one_yields_to_an_inner_launcher(self):
        for stale in [*LAUNCHERS, "RANK=0 WORLD_SIZE=1"]:
            for inner in set(LAUNCHERS) - {stale}:
                outer = [*set_variables(stale, job="stale"), *FORK]
                processes = [
                    start_process(*outer, *set_variables(inner, rank, 2), *SUM) for rank in (0, 1)
                ]
                self.assertEqual(read_outputs(processes), ["0/2 2\n", "1/2 2\n"], (stale, inner))

    def test_a_default_world_size_of_one_is_ignored_under_a_launcher(self):
        default = [*FORK, "env", "RANK=0", "WORLD_SIZE=1"]
        processes = [start_process(*set_variables(SLURM, r, 2), *default, *SUM) for r in (0, 1)]
        self.assertEqual(read_outputs(processes), ["0/2 2\n", "1/2 2\n"])

    def test_an_inner_launcher_of_one_process_gives_one_rank(self):
        for inner in LAUNCHERS[:-1]:
            result = run(*set_variables(SLURM, 1, 2), *FORK, *set_variables(inner), *SUM)
            self.assertEqual(result.stdout, "0/1 1\n", inner)

    def test_conflicting_sizes_of_unknown_order_are_refused(self):
        self.assert_refused(
            [*set_variables(TORCHRUN), *set_variables(SLURM, 0, 2)],
            "WORLD_SIZE is 1, as under torchrun, but SLURM_STEP_NUM_TASKS is set too",
        )

    def test_launchers_that_give_no_size_are_refused(self):
        for variables in ["PALS_RANKID=0", "ALPS_APP_PE=0", "PMI_RANK=0", "PMI_ID=0 PMI_PORT=x"]:
            self.assert_refused(set_variables(variables), "does not tell the number of ranks")

    def test_jobs_without_an_identifier_are_refused(self):
        for variables in [
            "RANK=0 WORLD_SIZE=2 LOCAL_WORLD_SIZE=2",
            "PMI_RANK=0 PMI_SIZE=2",
            "PMI_RANK=0 PMI_SIZE=2 MPI_LOCALNRANKS=2 PMI_FD=99",
            "MV2_COMM_WORLD_RANK=0 MV2_COMM_WORLD_SIZE=2",
            "JSM_NAMESPACE_RANK=0 JSM_NAMESPACE_SIZE=2",
        ]:
            self.assert_refused(set_variables(variables), "nothing tells this job from others")


class ChildPrograms(unittest.TestCase):
    def test_a_child_that_inherits_the_rank_gets_an_error(self):
        for launcher in LAUNCHERS:
            processes = [
                start_process(*set_variables(launcher, rank, 2), *SUM, f"'{RANK}' --sum 100")
                for rank in (0, 1)
            ]
            first, second = read_outputs(processes)
            self.assertRegex(first, "^status 1: another process is already rank 0 .*\n0/2 2\n$")
            self.assertEqual(second, "1/2 2\n")

    def test_a_child_under_its_own_launcher_runs(self):
        result = run(TOOL, "run", "-n", 2, *SUM, f"'{TOOL}' run -n 1 '{RANK}' --sum 100")
        self.assertEqual(sorted(result.stdout.splitlines()), ["0/1 100", "0/2 2", "1/2 2"])
