"""Compiled kernels beside PyTorch eager, Inductor and Numba, on two threads.

Every contender's outputs come from PyTorch's allocator in each call."""

import ctypes
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import kernels_numba
import numba
import torch
from torch._inductor.utils import run_and_get_code
from torch.nn import functional

import allfold

SOURCE = Path(__file__).with_suffix(".fold")
THREADS, ROUNDS, ROUND_SECONDS = 2, 5, 0.004
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
SHAPES = [(1, 4096), (16, 4096), (256, 4096), (4096, 4096)]

# Each has the names of its inputs: the matrix, the same flat, another flat one, and two rows.
EAGER: dict[str, tuple[str, Callable[..., Any]]] = {
    "sum": ("x", lambda x: x.sum()),
    "dot": ("fg", lambda x, y: torch.dot(x, y)),
    "variance": ("f", lambda x: x.var(correction=0)),
    "row_sums": ("x", lambda x: x.sum(1)),
    "column_sums": ("x", lambda x: x.sum(0)),
    "softmax": ("x", lambda x: x.softmax(1)),
    "rms_norm": ("xw", lambda x, w: functional.rms_norm(x, w.shape, w, 1e-6)),
    "layer_norm": ("xwb", lambda x, w, b: functional.layer_norm(x, w.shape, w, b, 1e-6)),
    "matrix_vector": ("xw", lambda x, w: torch.mv(x, w)),
}


def numba_call(kernel: Callable[..., Any], inputs: list[Any], shape: Any) -> Callable[[], Any]:
    arrays = [tensor.numpy() for tensor in inputs]

    def with_output() -> Any:
        kernel(*arrays, (y := torch.empty(shape)).numpy())
        return y

    return with_output if shape else partial(kernel, *arrays)


def inductor_call(function: Callable[..., Any], inputs: list[Any]) -> Callable[[], Any]:
    torch._dynamo.reset()
    compiled = torch.compile(function, dynamic=False)
    code = "".join(run_and_get_code(compiled, *inputs)[1])
    if "at::vec::" not in code and "extern_kernels" not in code and "aten." not in code:
        raise SystemExit("Inductor's code is not vectorised, so the comparison would be unfair")
    return partial(compiled, *inputs)


def microseconds(call: Callable[[], Any]) -> float:
    time.sleep(0.02)  # for the last contender's threads to stop spinning
    times: list[float] = []
    while len(times) < 5 or sum(times[2:]) < ROUND_SECONDS:
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return statistics.median(times[2:]) * 1e6


def compare(name: str, kernel: Callable[..., Any]) -> list[float]:
    letters, eager = EAGER[name]
    numbas = [kernels_numba.compiled(name, parallel) for parallel in (False, True)]
    ratios = []
    for rows, columns in SHAPES:
        x, w = torch.rand(rows, columns), torch.rand(2, columns)
        given = {"x": x, "f": x.flatten(), "g": x.flatten().flip(0), "w": w[0], "b": w[1]}
        inputs = [given[letter] for letter in letters]
        wanted = eager(*(tensor.double() for tensor in inputs)).float()
        calls: list[Callable[[], Any]] = [
            partial(kernel, *inputs),
            partial(eager, *inputs),
            inductor_call(eager, inputs),
        ]
        calls += [numba_call(each, inputs, wanted.shape) for each in numbas]
        for call in calls:
            torch.testing.assert_close(
                torch.as_tensor(call()).float(), wanted, rtol=2e-3, atol=1e-5
            )
        rounds = [[microseconds(call) for call in calls] for _ in range(ROUNDS)]
        ratios.append(min(statistics.median(r[i] / r[0] for r in rounds) for i in range(1, 5)))
        own, *peers = (statistics.median(times) for times in zip(*rounds, strict=True))
        cells = "".join(f"{t:10.1f}" for t in (*peers[:2], min(peers[2:]), own))
        print(f"{name:14}{rows:5} x {columns}{cells}{ratios[-1]:8.2f}x", flush=True)
    return ratios


def time_compiling() -> None:
    cold: list[float] = []
    cached: list[float] = []
    with tempfile.TemporaryDirectory() as os.environ["XDG_CACHE_HOME"]:
        for text in SOURCE.read_text().split("\n\n"):
            for times in (cold, cached):
                began = time.perf_counter()
                allfold.compile(text)
                times.append(time.perf_counter() - began)
    print(
        f"The slowest kernel compiles in {max(cold):.2f} s, and loads in {max(cached) * 1e3:.1f} ms"
    )


def main(names: list[str]) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:THREADS])
    for option in (M_TRIM_THRESHOLD, M_MMAP_THRESHOLD):  # or luck decides whose outputs fault
        ctypes.CDLL(None).mallopt(option, 1 << 30)
    torch.set_num_threads(THREADS)
    numba.set_num_threads(THREADS)
    module = allfold.compile_file(SOURCE, threads=THREADS)
    print(f"\nPyTorch {torch.__version__}, Numba {numba.__version__} (microseconds)")
    print(f"{'eager':>36}{'Inductor':>10}{'Numba':>10}{'Allfold':>10}")
    ratios = [ratio for name in names or EAGER for ratio in compare(name, getattr(module, name))]
    print(f"Mean {statistics.geometric_mean(ratios):.2f}x, least {min(ratios):.2f}x")
    time_compiling()


if __name__ == "__main__":
    main(sys.argv[1:])
