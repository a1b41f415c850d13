"""Starts each contender's ranks, which then sleep until they are asked to time a case."""

import json
import os
import socket
import statistics
import struct
import subprocess
import sys
import time
from array import array
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import astuple
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory

from cases import Case

MPIS = ("openmpi", "mpich", "intel")
PEERS = (*MPIS, "gloo")
PACKAGES = {
    "openmpi": ("Open MPI", "openmpi", "openmpi"),
    "mpich": ("MPICH", "mpich", "mpich"),
    "intel": ("Intel MPI", "intel", "impi_rt"),
    "gloo": ("Gloo of PyTorch", "python", "pytorch"),
}
ROUND_SECONDS = 0.004
PATIENCE_SECONDS = 300


def version(build: Path, peer: str) -> str:
    title, environment, package = PACKAGES[peer]
    if peer == "gloo":  # of whichever Python this is
        return f"{title} {metadata.version('torch')}"
    record = next((build / "peers" / environment / "conda-meta").glob(f"{package}-[0-9]*.json"))
    return f"{title} {json.loads(record.read_text())['version']}"


def launch_line(build: Path, name: str, ranks: int, tcp: bool) -> tuple[list[str], dict[str, str]]:
    """Every launcher leaves binding to serve.c, and every peer is told when cores are shared."""
    crowded = ranks > len(os.sched_getaffinity(0))
    home, worker = build / "peers" / name, str(build / "bench" / f"worker_{name}")
    own_launcher = [str(build / "allfold"), "run", "-n", str(ranks), "--bind", "none", "--"]
    mpiexec = [str(home / "bin" / "mpiexec"), "-n", str(ranks)]
    path = {"PATH": f"{home}/bin:{os.environ['PATH']}"}
    if name == "allfold":
        return [*own_launcher, worker], {"ALLFOLD_LINK": "tcp" if tcp else "shm"}
    if name == "preloaded":
        command, settings = launch_line(build, "openmpi", ranks, tcp)
        shim = build / "bench" / "liballfold_mpi.so"
        return [*command[:-1], "-x", f"LD_PRELOAD={shim}", command[-1]], settings
    if name in ("gloo", "torch"):
        script = Path(__file__).with_name("worker_torch.py")
        library = build / "bench" / "libbench_serve.so"
        python = [sys.executable, "-B", str(script), str(library)]
        link = "tcp" if tcp else "shm"
        return own_launcher + python, {"GLOO_SOCKET_IFNAME": "lo", "ALLFOLD_LINK": link}
    if name == "openmpi":
        options = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
        settings = {
            "OMPI_MCA_pml": "ob1",
            "OMPI_MCA_btl": "self,tcp" if tcp else "self,sm",
            "OMPI_MCA_btl_tcp_if_include": "lo",
            "OMPI_MCA_mpi_yield_when_idle": str(int(crowded)),
        }
        return [*mpiexec, *options, worker], path | settings
    if name == "mpich":
        settings = {"UCX_TLS": "self,sm"}
        settings |= {"MPIR_CVAR_ENABLE_HEAVY_YIELD": str(int(crowded))}
        return [*mpiexec, "-hosts", "localhost", worker], path | settings
    settings = {"I_MPI_ROOT": str(home), "I_MPI_FABRICS": "shm", "I_MPI_PIN": "0"}
    settings |= {"I_MPI_THREAD_YIELD": "2", "I_MPI_SPIN_COUNT": "1"} if crowded else {}
    return [*mpiexec, "-hosts", "localhost", worker], path | settings


class Contender:
    def __init__(self, name: str, ranks: list[socket.socket]) -> None:
        self.name, self.ranks = name, ranks
        self.calls: dict[Case, int] = {}

    def run(self, case: Case, calls: int) -> list[int]:
        """The slowest rank's nanoseconds for each call."""
        for rank in self.ranks:
            rank.send(struct.pack("10q", *astuple(case), calls))
        replies = [array("q", rank.recv(8 * (1 + calls))) for rank in self.ranks]
        if not all(replies):
            raise RuntimeError(f"{self.name} died in {case}")
        if wrong := sum(reply[0] for reply in replies):
            raise RuntimeError(f"{self.name} gave {wrong} wrong elements in {case}")
        return [max(times) for times in zip(*replies, strict=True)][1:]

    def hop(self) -> float:
        """Nanoseconds for a flag to pass between the ranks."""
        return statistics.median(self.run(Case(kind=0), 5))

    def round(self, case: Case) -> float:
        """Microseconds for a call: the median of as many as fit in a short round."""
        if case not in self.calls:
            self.run(case, 1)
            start = time.perf_counter()
            each = min(self.run(case, 1)[0] * 3e-9, time.perf_counter() - start)
            self.calls[case] = max(1, min(500, int(ROUND_SECONDS / each)))
        return statistics.median(self.run(case, self.calls[case])) / 1e3


def stop(process: "subprocess.Popen[bytes]") -> None:
    try:
        process.wait(10)
    except subprocess.TimeoutExpired:
        process.terminate()
        process.wait()


def start(
    stack: ExitStack, build: Path, folder: str, name: str, ranks: int, tcp: bool
) -> Contender:
    command, settings = launch_line(build, name, ranks, tcp)
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as door:
        door.bind(f"{folder}/{name}.socket")
        door.listen(ranks)
        door.settimeout(1)
        process = subprocess.Popen(
            [*command, folder, name], env=os.environ | settings, stdin=subprocess.DEVNULL
        )
        stack.callback(stop, process)
        connections: list[socket.socket] = []
        deadline = time.monotonic() + PATIENCE_SECONDS
        while len(connections) < ranks:
            try:
                connections.append(stack.enter_context(door.accept()[0]))
                connections[-1].settimeout(PATIENCE_SECONDS)
            except TimeoutError:
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{name} did not start: {command}") from None
    return Contender(name, connections)


@contextmanager
def started(
    build: Path, names: tuple[str, ...], ranks: int, *, tcp: bool = False
) -> Iterator[dict[str, Contender]]:
    with TemporaryDirectory() as folder, ExitStack() as stack:
        yield {name: start(stack, build, folder, name, ranks, tcp) for name in names}
