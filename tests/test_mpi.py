"""Unchanged programs with the interposer preloaded, under the current MPI releases."""

import itertools
import re
import unittest

from mpi import suites
from mpi.launcher import (
    MPICH_5,
    OPEN_MPI_4,
    OPEN_MPI_5,
    PYTHON,
    STANDARD_ABI,
    TEST_DIRECTORY,
    build_interposer,
    build_test_program,
    get_mpi4py_settings,
    launch_job,
    parse_allfold_calls,
)
from tool import run


class OpenMpi5(
    suites.InterposerTests, suites.ConsecutiveSessionTests, suites.SpawnTests, unittest.TestCase
):
    mpi = OPEN_MPI_5

    def test_revoked_communicator_raises_err_revoked(self):
        result = self.run_case(3, "revoke", mpirun_options=("--with-ft", "ulfm"))
        self.assertGreaterEqual(parse_allfold_calls(result).count("allreduce"), 3)

    def test_killed_rank_raises_err_proc_failed(self):
        options = {"mpirun_options": ("--with-ft", "ulfm"), "finished_count": 2}
        self.assert_call_count(3, "process_failure", 2, **options)

    def test_communicator_survives_a_failed_delete_callback(self):
        self.assert_call_count(3, "failed_delete_callback", 3)

    def test_new_session_ignores_the_unfreed_handles_of_the_last(self):
        self.assert_call_count(3, "session_with_unfreed_comms", 5)


class Mpich5(
    suites.InterposerTests, suites.ConsecutiveSessionTests, suites.SpawnTests, unittest.TestCase
):
    mpi = MPICH_5

    def test_delete_callback_of_comm_world_can_reduce(self):
        self.assert_call_count(3, "world_delete_callback", 2)

    def test_thread_communicator_goes_to_mpi(self):
        self.assertEqual(self.run_case(2, "thread_comm").stderr, "")


class StandardAbi(suites.AbiTests, suites.ConsecutiveSessionTests, unittest.TestCase):
    mpi = STANDARD_ABI


class AbiMismatch(unittest.TestCase):
    def assert_is_refused(self, interposer_mpi, program_mpi, *command, **settings):
        names = {
            OPEN_MPI_5: "Open MPI",
            MPICH_5: "the MPICH family",
            STANDARD_ABI: re.escape("the MPI standard ABI (mpicc_abi)"),
        }
        settings["LD_PRELOAD"] = build_interposer(interposer_mpi.mpicc)
        result = run(*command, env=settings)
        self.assertEqual(result.returncode, 1, result.stderr)
        expected = f"built for {names[interposer_mpi]}, but .* uses {names[program_mpi]}"
        self.assertRegex(result.stderr, expected)

    def test_linked_library_with_another_abi_is_refused_by_name(self):
        for interposer_mpi, mpi in itertools.permutations([OPEN_MPI_5, MPICH_5, STANDARD_ABI], 2):
            self.assert_is_refused(interposer_mpi, mpi, build_test_program(mpi), "one_sum")

    def test_dlopened_library_with_another_abi_is_refused_by_name(self):
        for interposer_mpi, mpi in itertools.permutations([OPEN_MPI_5, MPICH_5]):
            command = [PYTHON, TEST_DIRECTORY / "sums.py"]
            self.assert_is_refused(interposer_mpi, mpi, *command, **get_mpi4py_settings(mpi))


class Lammps(unittest.TestCase):
    """Debian's LAMMPS, which is linked to Debian's Open MPI."""

    def run_simulation(self, algorithm, **settings):
        """Returns the thermodynamic output, with Open MPI set to one all-reduce algorithm."""
        settings["OMPI_MCA_coll_tuned_use_dynamic_rules"] = 1
        settings["OMPI_MCA_coll_tuned_allreduce_algorithm"] = algorithm
        command = ["lmp", "-log", "none", "-in", TEST_DIRECTORY / "melt.lammps"]
        result = launch_job(OPEN_MPI_4, 4, *command, **settings)
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr[-5000:])
        table = re.search(r"^\s*Step .*?\n(.*?)^Loop time", result.stdout, re.M | re.S)[1]
        values = [float(word) for word in table.split()]
        self.assertEqual(len(values), 6 * 6)
        return values, parse_allfold_calls(result)

    def test_results_match_plain_mpi_and_do_not_depend_on_its_algorithm(self):
        algorithms = ("basic_linear", "recursive_doubling")
        plain = [self.run_simulation(name, LD_PRELOAD="")[0] for name in algorithms]
        (first, calls), (second, _) = [self.run_simulation(name) for name in algorithms]
        self.assertNotEqual(plain[0], plain[1], "the input is not sensitive to the order of sums")
        self.assertGreater(calls.count("allreduce"), 300)
        self.assertEqual(first, second)
        for actual, expected in zip(first, plain[0], strict=True):
            self.assertAlmostEqual(actual, expected, delta=1e-9 * abs(expected))
