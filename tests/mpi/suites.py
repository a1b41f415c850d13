"""Mixins of tests that run on several MPI implementations. A subclass sets `mpi`."""

import re

from mpi.launcher import (
    PYTHON,
    TEST_DIRECTORY,
    build_interposer,
    build_test_program,
    compile_program,
    get_mpi4py_settings,
    launch_job,
    parse_allfold_calls,
)

FALLBACK_WARNING = "calls are left to MPI, in MPI's order: "


class JobTests:
    def run_job(self, size, *command, finished_count=None, **options):
        """Launches a job, and checks that each process, or `finished_count`, prints "done"."""
        result = launch_job(self.mpi, size, *command, **options)
        actual = (result.returncode, result.stdout.count("done"))
        self.assertEqual(actual, (0, finished_count or size), result.stderr[-5000:])
        return result

    def run_case(self, size, name, **options):
        return self.run_job(size, build_test_program(self.mpi), name, **options)

    def assert_call_count(self, size, name, expected_count, **options):
        result = self.run_case(size, name, **options)
        self.assertEqual(len(parse_allfold_calls(result)), expected_count)

    def get_preload_with_mock(self, library_name, source_name):
        arguments = ["-D_GNU_SOURCE", "-shared", "-fPIC", TEST_DIRECTORY / source_name]
        mock = compile_program(self.mpi, library_name, *arguments)
        return f"{build_interposer(self.mpi.mpicc)} {mock}"


class AbiTests(JobTests):
    """The tests that depend on the values of handles and constants."""

    def test_sums_follow_the_tree_and_write_only_their_output(self):
        self.assert_call_count(7, "tree_sums", 60)

    def test_integer_and_logical_reductions_match_mpi(self):
        self.assert_call_count(2, "datatypes", 8 * 7 + 2)

    def test_uncovered_operands_go_to_mpi(self):
        self.assert_call_count(3, "uncovered_operands", 0)

    def test_delete_callback_can_reduce_in_any_order(self):
        self.assert_call_count(3, "delete_callbacks", 29)

    def test_invalid_arguments_raise_their_error_class(self):
        self.run_case(2, "invalid_arguments")

    def test_waiting_call_advances_mpi_transfers(self):
        self.assert_call_count(3, "progress_while_waiting", 4)

    def test_child_process_starts_without_libmpi(self):
        self.assert_call_count(2, "child_processes", 2)


class InterposerTests(AbiTests):
    fortran_bindings = (77,)  # a module file suits only the compiler that wrote it

    def test_sums_follow_the_tree_over_tcp(self):
        self.assertIn("path=tcp", self.run_case(3, "tree_sums", ALLFOLD_LINK="tcp").stderr)

    def test_in_place_reduce_scatter_keeps_the_remaining_input(self):
        self.assert_call_count(2, "in_place_reduce_scatter", 1)

    def test_intercommunicator_goes_to_mpi_until_merged(self):
        self.assert_call_count(3, "intercommunicator", 1)

    def test_calls_that_never_wait_advance_mpi_transfers(self):
        calls = parse_allfold_calls(self.run_case(2, "progress_without_waiting"))
        self.assertIn("allreduce", calls)

    def test_reused_handle_gets_a_new_shadow(self):
        self.assert_call_count(3, "handle_reuse", 40)

    def test_deferred_delete_callback_can_reduce(self):
        self.assert_call_count(3, "deferred_delete_callbacks", 11)

    def test_finalize_callback_can_reduce(self):
        self.assert_call_count(3, "finalize_callback", 2)

    def test_threads_reduce_and_free_concurrently(self):
        self.assert_call_count(2, "threads", 900)

    def test_file_io_works(self):
        self.assertIn("barrier", parse_allfold_calls(self.run_case(3, "file_io")))

    def test_descriptor_shortage_falls_back_to_mpi_with_one_warning(self):
        result = self.run_case(2, "descriptor_limit")
        self.assertTrue(0 < len(parse_allfold_calls(result)) < 40, result.stderr)
        self.assertEqual(result.stderr.count(FALLBACK_WARNING + "half of the file"), 1)

    def test_invalid_setting_on_one_rank_falls_back_to_mpi_with_one_warning(self):
        script = 'test "$PMI_RANK$OMPI_COMM_WORLD_RANK" = 1 && export ALLFOLD_ISA=x; exec "$@"'
        result = self.run_job(2, "sh", "-c", script, "sh", build_test_program(self.mpi), "one_sum")
        self.assertEqual(parse_allfold_calls(result), [])
        self.assertEqual(result.stderr.count(FALLBACK_WARNING + "ALLFOLD_ISA"), 1)

    def test_mismatch_aborts_with_the_default_handler(self):
        result = launch_job(self.mpi, 2, build_test_program(self.mpi), "fatal_mismatch")
        self.assertNotEqual(result.returncode, 0)
        self.assertIn("allreduce (call 1): op is max on rank 0 but sum on rank 1", result.stderr)

    def assert_mismatch_is_returned(self, **options):
        errors = self.run_case(3, "returned_mismatch", **options).stderr
        prefix = 'error string: allfold: group "solver" of ranks [2, 1]: allreduce (call 3): '
        self.assertEqual(errors.count(prefix), 2, errors)
        self.assertRegex(errors, "type is (f32 on rank 1 but i32|i32 on rank 2 but f32)")

    def test_error_string_has_world_ranks_and_the_programs_call_number(self):
        self.assert_mismatch_is_returned()

    def test_gpu_buffer_goes_to_mpi_and_its_check_has_no_call_number(self):
        preload = self.get_preload_with_mock("libcuda.so.1", "mock_gpu_driver.c")
        errors = self.run_case(2, "gpu_buffer", LD_PRELOAD=preload).stderr
        self.assertEqual(len(re.findall("rank 0: allreduce.*type=f64", errors)), 1)
        self.assert_mismatch_is_returned(LD_PRELOAD=preload)

    def test_later_profiler_receives_lifecycle_calls(self):
        preload = self.get_preload_with_mock("libprofiler.so", "mock_profiler.c")
        errors = self.run_case(3, "delete_callbacks", LD_PRELOAD=preload).stderr
        counts = [errors.count(f"profiler: {name}") for name in ("init", "free", "finalize")]
        self.assertEqual(counts, [3, 3 * 16, 3])

    def assert_each_collective_is_taken(self, result):
        expected = ["reduce", "reduce_scatter", "allreduce", "barrier"]
        self.assertEqual(parse_allfold_calls(result), expected)

    def test_fortran_calls_are_taken(self):
        mpifort = str(self.mpi.mpicc).replace("mpicc", "mpifort")
        source = TEST_DIRECTORY / "sums.F90"
        for binding in self.fortran_bindings:
            arguments = [f"-DBINDING={binding}", "-fallow-argument-mismatch", source]
            program = compile_program(self.mpi, "sums", *arguments, wrapper=mpifort)
            self.assert_each_collective_is_taken(self.run_job(4, program))

    def test_mpi4py_calls_are_taken(self):
        settings = get_mpi4py_settings(self.mpi)
        result = self.run_job(4, PYTHON, TEST_DIRECTORY / "sums.py", **settings)
        self.assert_each_collective_is_taken(result)


class SessionTests(JobTests):
    def test_finalizing_one_session_keeps_other_communicators(self):
        self.assert_call_count(3, "overlapping_sessions", 6)


class ConsecutiveSessionTests(SessionTests):
    """MPICH 4.0 and Intel MPI cannot start a session after the last one has ended."""

    def test_consecutive_sessions_use_allfold(self):
        self.assert_call_count(3, "consecutive_sessions", 6)


class SpawnTests(JobTests):
    def test_communicator_with_a_spawned_job_goes_to_mpi(self):
        # MPICH can spawn only with libfabric, and the child inherits the launcher's environment.
        settings = {"MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": "tcp"}
        result = self.run_case(2, "spawn", finished_count=3, launcher_settings=settings)
        self.assertEqual(parse_allfold_calls(result), ["allreduce"])
        self.assertEqual(result.stderr.count(FALLBACK_WARNING + "it has ranks from more than"), 2)
