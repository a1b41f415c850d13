"""Times beside PyTorch, and bandwidths as a share of a copy's. Each call allocates its outputs."""

import statistics
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as functional
from common import DEVICE, SOURCE, TARGET, measure_seconds, on_threads
from torch import Tensor

import allfold

ON_GPU = DEVICE == "cuda"
SHAPES = [
    (16384, 4096),
    (16, 4096),
    (16383, 4097),
    (1 << 21, 32),
    (1 << 19, 128),
    (1024, 65536),
    (16, 1 << 22),
]


class Case(NamedTuple):
    arguments: list[Tensor]
    passes: float  # how many times the bytes of an f32 array of the shape must move
    ours: Callable[..., Any]
    theirs: Callable[..., Any]


def fold(*xs: Tensor) -> Tensor:
    return ((xs[0] + xs[1]) + (xs[2] + xs[3])) + ((xs[4] + xs[5]) + (xs[6] + xs[7]))


def fold_and_norm(weight: Tensor, residual: Tensor, *xs: Tensor) -> tuple[Tensor, Tensor]:
    h = fold(*xs) + residual
    return h, functional.rms_norm(h, weight.shape, weight, 1e-6)


def our_fold(*xs: Tensor) -> None:
    allfold.apply(list(xs), out=torch.empty_like(xs[0]))


def our_fold_and_norm(weight: Tensor, residual: Tensor, *xs: Tensor) -> None:
    allfold.apply(list(xs), "sum", residual, weight, out=torch.empty_like(residual))


def cases(m: Any, shape: tuple[int, int]) -> dict[str, Case]:
    x, w = torch.randn(shape, device=DEVICE), torch.randn(shape[1], device=DEVICE)
    halves = [torch.randn_like(x, dtype=torch.bfloat16) for _ in range(9)]
    return {
        "fold of 8 bf16": Case(halves[:8], 4.5, our_fold, fold),
        "the same, fused": Case([w.bfloat16(), *halves], 5.5, our_fold_and_norm, fold_and_norm),
        "sum": Case([x], 1, m.sum, lambda x: x.sum().item()),
        "row sums": Case([x], 1, m.row_sums, lambda x: x.sum(1)),
        "column sums": Case([x], 1, m.column_sums, lambda x: x.sum(0)),
        "softmax": Case([x], 2, m.softmax, lambda x: x.softmax(1)),
        "RMSNorm": Case(
            [x, w], 2, m.rms_norm, lambda x, w: functional.rms_norm(x, w.shape, w, 1e-6)
        ),
        "LayerNorm": Case(
            [x, w, w], 2, m.layer_norm, lambda x, w, b: functional.layer_norm(x, w.shape, w, b)
        ),
    }


def measure_peers(case: Case) -> tuple[float, float]:
    """Eager, and torch.compile for this one shape."""
    torch.compiler.reset()
    compiled = torch.compile(case.theirs, backend="inductor" if ON_GPU else "eager", dynamic=False)
    return measure_seconds(case.theirs, *case.arguments), measure_seconds(compiled, *case.arguments)


def time_shapes(m: Any) -> None:
    print(
        "Our us; our share of a copy's bandwidth; the us of eager and of torch.compile; the ratio"
    )
    ratios = []
    for shape in SHAPES if ON_GPU else [(16, 4096)]:
        x = torch.randn(shape, device=DEVICE)
        copy = measure_seconds(torch.empty_like(x).copy_, x)
        print(f"{shape[0]} x {shape[1]}: a copy moves {2 * x.nbytes / copy / 1e9:.0f} GB/s")
        for name, case in cases(m, shape).items():
            own, peers = measure_seconds(case.ours, *case.arguments), measure_peers(case)
            ratios.append(min(peers) / own)
            cells = "".join(f"{each * 1e6:7.0f}" for each in peers)
            share = case.passes / 2 * copy / own
            print(f"  {name:16}{own * 1e6:7.1f}{share:6.0%}{cells}{ratios[-1]:6.2f}x")
    mean = statistics.geometric_mean(ratios)
    print(f"Over the better peer: mean {mean:.2f}x, least {min(ratios):.2f}x")


def time_rank(count: int, comm: allfold.Communicator) -> float:
    return measure_seconds(comm.allreduce, torch.zeros(count, device=DEVICE))


def time_threads() -> None:
    print("Blocking all-reduce of 1 KiB, 1 MiB and 64 MiB between threads on the device, in us")
    counts = (256, 1 << 18, 1 << 24) if ON_GPU else (256,)
    for size in (2, 4, 8):
        times = [max(on_threads(size, partial(time_rank, count))) for count in counts]
        print(f"{size} ranks" + "".join(f"{each * 1e6:9.0f}" for each in times))


if __name__ == "__main__":
    print(f"{torch.cuda.get_device_name() if ON_GPU else 'CPU'}, PyTorch {torch.__version__}")
    kernels = allfold.compile_file(SOURCE / "bench/kernels.fold", TARGET)
    time_shapes(kernels)
    time_threads()
