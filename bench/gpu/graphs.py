"""Threads that share the GPU, on CuPy arrays: stream-ordered calls in CUDA graphs, checked against
the CPU and timed."""

import os
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cupy
import torch
from common import SOURCE, check_same, values

import allfold

CALLS_PER_GRAPH = 100
Body = Callable[[allfold.Communicator], object]


class Ranks:
    """Each rank has a stream, which is current for CuPy and PyTorch while its thread runs."""

    def __init__(self, size: int) -> None:
        self.comms = allfold.init_threads(size, timeout=20)
        self.streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(size)]

    def capture(self, body: Body) -> list[Any]:
        def capture_rank(comm: allfold.Communicator, stream: Any) -> Any:
            with stream, torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
                stream.begin_capture()
                body(comm)
                return stream.end_capture()

        cupy.cuda.Device().synchronize()
        with ThreadPoolExecutor(len(self.comms)) as pool:
            graphs = list(pool.map(capture_rank, self.comms, self.streams))
        for graph, stream in zip(graphs, self.streams, strict=True):
            graph.upload(stream)
        return graphs

    def replay(self, graphs: list[Any], count: int = 1) -> None:
        cupy.cuda.Device().synchronize()
        for _ in range(count):
            for graph, stream in zip(graphs, self.streams, strict=True):
                graph.launch(stream)
        cupy.cuda.Device().synchronize()
        for comm in self.comms:
            comm.check_status()


def run_collectives(calls: Any, arrays: list[Any]) -> None:
    x, residual, weight, h, y, parts, part = arrays
    calls.allreduce(x, residual=residual, weight=weight, out=h, normed=y)
    calls.allgather(y, parts)
    calls.reduce_scatter(parts, part)
    calls.allreduce(x, "avg")


def check_replays(size: int, shape: tuple[int, int]) -> None:
    def create_arrays(seed: int) -> list[Any]:
        shapes = [shape, shape, shape[1:], shape, shape, (size, *shape), shape]
        return [values(seed + i, *each).numpy() for i, each in enumerate(shapes)]

    ranks, cpu_comms = Ranks(size), allfold.init_threads(size)
    expected = [create_arrays(10 * rank) for rank in range(size)]
    actual = [[cupy.asarray(each) for each in arrays] for arrays in expected]
    graphs = ranks.capture(lambda comm: run_collectives(comm.stream_ordered, actual[comm.rank]))
    for _ in range(3):
        ranks.replay(graphs)
        with ThreadPoolExecutor(size) as pool:
            list(pool.map(run_collectives, cpu_comms, expected))
        check_same(
            ("replays", size, shape),
            [[torch.from_numpy(each.get()) for each in arrays] for arrays in actual],
            [[torch.from_numpy(each) for each in arrays] for arrays in expected],
        )


def check_cupy_kernel() -> None:
    path, x = SOURCE / "examples/kernels/softmax.fold", values(1, 50, 1000)
    with cupy.cuda.Stream(non_blocking=True):
        on_gpu = cupy.asarray(x.numpy())
        y = allfold.compile_file(path, "cuda").softmax(on_gpu).get()
    check_same("CuPy softmax", torch.from_numpy(y), allfold.compile_file(path).softmax(x))


def measure_microseconds(size: int, shape: tuple[int, int], is_fused: bool) -> float:
    ranks = Ranks(size)
    arrays = [torch.randn(4, *shape, dtype=torch.bfloat16, device="cuda") for _ in range(size)]

    def enqueue_calls(comm: allfold.Communicator) -> None:
        x, residual, h, y = arrays[comm.rank]
        epilogue = {"residual": residual, "weight": residual[0], "normed": y} if is_fused else {}
        for _ in range(CALLS_PER_GRAPH):
            comm.stream_ordered.allreduce(x, out=h, **epilogue)

    graphs, times = ranks.capture(enqueue_calls), []
    for _ in range(6):
        start = time.perf_counter()
        ranks.replay(graphs, 5)
        times.append((time.perf_counter() - start) / 5 / CALLS_PER_GRAPH)
    return statistics.median(times[1:]) * 1e6


def main() -> None:
    os.environ["CUDA_DEVICE_MAX_CONNECTIONS"] = "32"  # a hardware queue for each rank's stream
    check_cupy_kernel()
    for size, shape in [(2, (8, 1024)), (3, (5, 129)), (8, (70, 2056))]:
        check_replays(size, shape)
    print(
        "replays match\nAll-reduce of bf16 in a graph, in us: plain, and with residual and RMSNorm"
    )
    shapes = [(1, 512), (8, 8192), (64, 8192), (1024, 8192)]
    print(" " * 7 + "".join(f"{f'{m} x {n}':>16}" for m, n in shapes))
    for size in (2, 4, 8):
        cells = [
            measure_microseconds(size, shape, is_fused)
            for shape in shapes
            for is_fused in (False, True)
        ]
        print(f"{size} ranks" + "".join(f"{each:8.1f}" for each in cells))


if __name__ == "__main__":
    main()
