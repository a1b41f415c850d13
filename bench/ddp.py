"""A DistributedDataParallel step on Allfold and on Gloo, in turns. `allfold run` starts it."""

import os
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import allfold.torch  # noqa: F401

ROUNDS, ROUND_SECONDS = 15, 0.1


def perceptron(width: int, depth: int) -> Any:
    return nn.Sequential(*(m for _ in range(depth) for m in (nn.Linear(width, width), nn.ReLU())))


def transformer() -> Any:
    return nn.Sequential(*(nn.TransformerEncoderLayer(256, 4, 1024, 0.0) for _ in range(4)))


def convolutions() -> Any:
    layers = [(nn.Conv2d(64, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU()) for _ in range(6)]
    return nn.Sequential(*(module for layer in layers for module in layer))


MODELS: dict[str, tuple[Callable[[], Any], tuple[int, ...]]] = {
    "perceptron, 64 x 3": (lambda: perceptron(64, 3), (16, 64)),
    "perceptron, 512 x 4": (lambda: perceptron(512, 4), (32, 512)),
    "perceptron, 2048 x 6": (lambda: perceptron(2048, 6), (16, 2048)),
    "transformer": (transformer, (64, 4, 256)),
    "convolutions": (convolutions, (8, 64, 32, 32)),
}


def timer(model: Any, batch: Any, group: Any) -> Callable[[int], float]:
    parallel = DistributedDataParallel(model, process_group=group)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)

    def seconds_a_step(steps: int) -> float:
        dist.barrier()
        began = time.perf_counter()
        for _ in range(steps):
            optimizer.zero_grad()
            parallel(batch).square().mean().backward()
            optimizer.step()
        dist.all_reduce(slowest := torch.tensor(time.perf_counter() - began), dist.ReduceOp.MAX)
        return float(slowest) / steps

    seconds_a_step(3)
    return seconds_a_step


def main() -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    rank, size = int(os.environ["ALLFOLD_RANK"]), int(os.environ["ALLFOLD_SIZE"])
    store = f"file://{tempfile.gettempdir()}/allfold-{os.environ['ALLFOLD_JOB']}"
    dist.init_process_group("allfold", store, rank=rank, world_size=size)
    groups = [dist.new_group(backend="gloo"), None]
    if rank == 0:
        print(f"\nA DDP step, {size} ranks (milliseconds)\n{'gloo':>30}{'allfold':>10}")
    for name, (make, shape) in MODELS.items():
        timers = [timer(make(), torch.randn(shape), group) for group in groups]
        steps = max(1, int(ROUND_SECONDS / timers[0](3)))
        rounds = [[each(steps) for each in timers] for _ in range(ROUNDS)]
        gloo, own = (statistics.median(times) * 1e3 for times in zip(*rounds, strict=True))
        ratio = statistics.median(a / b for a, b in rounds)
        if rank == 0:
            print(f"{name:20}{gloo:10.2f}{own:10.2f}{ratio:9.2f}x", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
