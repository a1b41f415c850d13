"""Trains under DistributedDataParallel to the same weights, bit for bit, on 1, 2, 4 and 8 ranks."""

import hashlib
from functools import partial

import ranks
import torch
import torch._dynamo  # which optimizers import: once here, and not in every rank
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import allfold.torch

MICRO_BATCHES, STEPS = 8, 20


def micro_batch(step: int, index: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The task is to tell which of the first ten features is largest."""
    x = torch.randn(16, 32, generator=torch.Generator().manual_seed(step * MICRO_BATCHES + index))
    return x, x[:, :10].argmax(1)


def train(bucket_mb: float) -> tuple[str, float]:
    torch.manual_seed(0)
    layers = [nn.Linear(32, 256), nn.GELU(), nn.Linear(256, 256), nn.GELU(), nn.Linear(256, 10)]
    model = DistributedDataParallel(nn.Sequential(*layers), bucket_cap_mb=bucket_mb)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)

    own = MICRO_BATCHES // dist.get_world_size()
    allfold.torch.accumulate_gradients(model, own)
    for step in range(STEPS):
        optimizer.zero_grad()
        for index in range(own):
            x, labels = micro_batch(step, dist.get_rank() * own + index)
            nn.functional.cross_entropy(model(x), labels).backward()
        optimizer.step()

    weights = nn.utils.parameters_to_vector(model.parameters()).detach().numpy()
    x, labels = micro_batch(STEPS, 0)
    loss = nn.functional.cross_entropy(model.module(x), labels).item()
    return hashlib.sha256(weights).hexdigest()[:16], loss


def main() -> None:
    print("ranks  link  bucket (MiB)  weights           loss")
    digests = set()
    jobs = [(1, "shm", 25), (2, "shm", 0.01), (2, "tcp", 25), (4, "shm", 25), (4, "tcp", 0.1)]
    for size, link, bucket_mb in [*jobs, (8, "shm", 0.1), (8, "tcp", 0.01)]:
        digest, loss = ranks.run(size, partial(train, bucket_mb), link=link)
        print(f"{size:5}  {link:4}  {bucket_mb:12}  {digest}  {loss:.6f}", flush=True)
        digests.add(digest)
    if len(digests) > 1:
        raise SystemExit("The weights differ.")
    print("The weights are identical.")


if __name__ == "__main__":
    main()
