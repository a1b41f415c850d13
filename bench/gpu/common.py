"""What the parts of the check share. Each takes the device as its first argument."""

import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

import allfold
import allfold.torch

SOURCE = Path(__file__).resolve().parents[2]
DEVICE = sys.argv[1]
TARGET = "cuda" if DEVICE == "cuda" else "c"


def values(seed: int, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """On the CPU, and of many magnitudes, so that the order of a sum shows."""
    random = torch.Generator().manual_seed(seed)
    scale = 2.0 ** torch.randint(-4, 4, shape, generator=random)
    drawn = torch.randn(shape, generator=random) * scale
    return drawn.to(dtype) if dtype.is_floating_point else (drawn * 9).long().to(dtype)


def moved(x: Any, device: str = DEVICE) -> Any:
    """A copy of all tensors in it."""
    if isinstance(x, list | tuple):
        return [moved(each, device) for each in x]
    return x.to(device, copy=True) if isinstance(x, Tensor) else x


def on_threads(size: int, body: Callable[[allfold.Communicator], Any]) -> list[Any]:
    def rank(comm: allfold.Communicator) -> Any:
        with comm:
            return body(comm)

    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(rank, allfold.init_threads(size, timeout=50)))


def join_process_group(name: str) -> tuple[int, int]:
    """The further arguments are the rank, the size, and a directory for the store."""
    rank, size = int(sys.argv[2]), int(sys.argv[3])
    dist.init_process_group("allfold", f"file://{sys.argv[4]}/{name}", rank=rank, world_size=size)
    return rank, size


def synchronize() -> None:
    if DEVICE == "cuda":
        torch.cuda.synchronize()


def measure_seconds(call: Callable[..., object], *arguments: object) -> float:
    """The median over five rounds of 20 calls, after one more round."""
    rounds = []
    for _ in range(6):
        start = time.perf_counter()
        for _ in range(20):
            call(*arguments)
        synchronize()
        rounds.append((time.perf_counter() - start) / 20)
    return statistics.median(rounds[1:])


def bits(x: Any) -> Any:
    if isinstance(x, list | tuple):
        return [bits(each) for each in x]
    return x.cpu().reshape(-1).contiguous().view(torch.uint8) if isinstance(x, Tensor) else repr(x)


def check_same(what: object, got: Any, wanted: Any) -> None:
    def are_same(a: Any, b: Any) -> bool:
        if isinstance(a, list):
            return all(are_same(*pair) for pair in zip(a, b, strict=True))
        return torch.equal(a, b) if isinstance(a, Tensor) else bool(a == b)

    if not are_same(bits(got), bits(wanted)):
        sys.exit(f"{what}: the bits differ from the CPU's")
