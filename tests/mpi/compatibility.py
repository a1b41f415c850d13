"""The interposer under older MPI releases, and under mpi4py's own test suites."""

import re
import unittest

from mpi import suites
from mpi.launcher import (
    INTEL_MPI,
    MPICH_4,
    MPICH_5,
    OPEN_MPI_4,
    OPEN_MPI_5,
    PYTHON,
    build_test_program,
    get_mpi4py_settings,
    launch_job,
    parse_allfold_calls,
)
from tool import BUILD


class OpenMpi4(suites.InterposerTests, suites.SpawnTests, unittest.TestCase):
    mpi, fortran_bindings = OPEN_MPI_4, (77, 90, 2008)


class Mpich4(suites.InterposerTests, suites.SessionTests, unittest.TestCase):
    mpi, fortran_bindings = MPICH_4, (77, 90, 2008)


class IntelMpi(suites.InterposerTests, suites.SessionTests, unittest.TestCase):
    mpi = INTEL_MPI


class PartialPreload(unittest.TestCase):
    def test_rank_without_the_interposer_gives_a_warning_and_no_result(self):
        script = 'test "$OMPI_COMM_WORLD_RANK" = 1 && unset LD_PRELOAD; exec "$@"'
        command = ["sh", "-c", script, "sh", build_test_program(OPEN_MPI_5), "one_sum"]
        result = launch_job(OPEN_MPI_5, 2, *command, mpirun_options=("--timeout", "45"))
        self.assertIn("another rank is late, or was started without LD_PRELOAD", result.stderr)
        self.assertNotIn("done", result.stdout)
        self.assertNotIn("main.c", result.stderr)


class Mpi4pySuites(unittest.TestCase):
    def assert_suites_pass(self, mpi, size):
        main = BUILD / "mpi4py-source/test/main.py"
        command = [PYTHON, "-B", main, "--no-builddir", "--failfast", "-i", r"test_(cco_.*|op)\.py"]
        result = launch_job(mpi, size, *command, **get_mpi4py_settings(mpi))
        report = re.sub(r"allfold: rank \d+: .*\n", "", result.stderr)
        self.assertEqual(result.returncode, 0, report[-5000:])
        test_counts = [int(count) for count in re.findall(r"Ran (\d+) tests", report)]
        self.assertEqual(len(test_counts), size)
        self.assertGreater(min(test_counts), 500)
        self.assertEqual(
            set(parse_allfold_calls(result)), {"allreduce", "reduce", "reduce_scatter", "barrier"}
        )

    def test_collective_suites_pass_on_open_mpi(self):
        self.assert_suites_pass(OPEN_MPI_5, 3)

    def test_collective_suites_pass_on_mpich(self):
        self.assert_suites_pass(MPICH_5, 2)
