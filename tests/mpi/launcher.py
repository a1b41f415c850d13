"""Builds the interposer and programs for each MPI implementation, and launches jobs."""

import atexit
import functools
import re
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tool import BUILD, SOURCE, run, succeed

PEERS, TEST_DIRECTORY = BUILD / "peers", SOURCE / "tests/mpi"
PYTHON = BUILD / "venvs/mpi4py/bin/python"
TEMPORARY_DIRECTORY = tempfile.mkdtemp()
atexit.register(shutil.rmtree, TEMPORARY_DIRECTORY)
COMPILERS = {"OMPI_CC": "cc", "MPICH_CC": "cc", "OMPI_FC": "gfortran", "MPICH_FC": "gfortran"}
# Without single-copy transfers, a long message needs both ends to make progress.
MPI_SETTINGS = {
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "^ofi,openib,uct",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "OMPI_MCA_smsc": "^cma",
    "UCX_TLS": "self,posix",
    "I_MPI_FABRICS": "shm",
    "I_MPI_ROOT": str(PEERS / "intel"),
}


@dataclass(frozen=True)
class Implementation:
    mpicc: Path
    mpirun: Path
    mpirun_options: tuple


def describe_open_mpi(prefix, suffix=""):
    options = ("--allow-run-as-root", "--oversubscribe", "--bind-to", "none")
    return Implementation(prefix / f"bin/mpicc{suffix}", prefix / f"bin/mpirun{suffix}", options)


def describe_mpich(mpicc, mpirun):
    return Implementation(mpicc, mpirun, ("-hosts", "localhost"))


OPEN_MPI_5 = describe_open_mpi(PEERS / "openmpi")
OPEN_MPI_4 = describe_open_mpi(Path("/usr"), ".openmpi")
MPICH_5 = describe_mpich(PEERS / "mpich/bin/mpicc", PEERS / "mpich/bin/mpiexec")
MPICH_4 = describe_mpich(Path("/usr/bin/mpicc.mpich"), Path("/usr/bin/mpirun.mpich"))
STANDARD_ABI = describe_mpich(PEERS / "mpich/bin/mpicc_abi", MPICH_5.mpirun)
# Its runtime package has no compiler wrapper, but it has MPICH's ABI.
INTEL_MPI = describe_mpich(MPICH_5.mpicc, PEERS / "intel/bin/mpiexec")


def create_output_directory():
    return Path(tempfile.mkdtemp(dir=TEMPORARY_DIRECTORY))


@functools.cache
def build_interposer(mpicc):
    output = create_output_directory() / "liballfold_mpi.so"
    succeed(SOURCE / "bindings/mpi/build", BUILD / "liballfold.a", output, mpicc)
    return output


def compile_program(mpi, name, *arguments, wrapper=None):
    output = create_output_directory() / name
    environment = COMPILERS | {"LD_RUN_PATH": str(mpi.mpirun.parents[1] / "lib")}
    succeed(wrapper or mpi.mpicc, *arguments, "-o", output, env=environment, cwd=output.parent)
    return output


@functools.cache
def build_test_program(mpi):
    return compile_program(mpi, "program", *(TEST_DIRECTORY / "program").glob("*.c"), "-pthread")


@functools.cache
def get_mpi4py_settings(mpi):
    """Returns the environment that makes mpi4py load the library of `mpi`."""
    dependencies = succeed("ldd", build_test_program(mpi))
    library = re.search(r"libmpi(?:ch)?\.so\S* => (\S+)", dependencies)[1]
    aliases = create_output_directory()
    (aliases / "libmpi.so.12").symlink_to(library)  # Debian's MPICH has another name
    return {"MPI4PY_LIBMPI": library, "LD_LIBRARY_PATH": aliases}


def launch_job(mpi, size, *command, mpirun_options=(), launcher_settings=None, **settings):
    """Runs `command` as `size` ranks. `settings` override their environment."""
    settings = {"LD_PRELOAD": build_interposer(mpi.mpicc), "ALLFOLD_LOG": "1"} | settings
    assignments = [f"{name}={value}" for name, value in settings.items()]
    environment = MPI_SETTINGS | {"PATH": f"{mpi.mpirun.parent}:/usr/bin:/bin"}
    environment |= launcher_settings or {}
    directory = create_output_directory()
    # A launcher may split and interleave lines of standard error. Appending to a file does not.
    (directory / "log").touch()
    rank_command = ["sh", "-c", 'exec "$@" 2>>log', "sh", "env", *assignments, *command]
    launcher = [mpi.mpirun, *mpi.mpirun_options, *mpirun_options, "-n", size]
    result = run(*launcher, *rank_command, env=environment, cwd=directory)
    result.stderr += (directory / "log").read_text()
    return result


def parse_allfold_calls(result):
    """Returns the kinds of the calls that Allfold took on rank 0."""
    return re.findall(r"allfold: rank 0: (\S+) \(call", result.stderr)
