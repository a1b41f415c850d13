"""Times `dist.all_reduce` between processes that share the device, beside Gloo."""

import os
import statistics
import time

import torch
import torch.distributed as dist
from common import DEVICE, join_process_group, measure_seconds, synchronize

RANK, SIZE = join_process_group("backend_speed")


def measure_host_seconds(group: dist.ProcessGroup | None) -> float:
    """Until the call returns. The rounds are short, so that no queue of the driver fills."""
    x, times = torch.zeros(256, device=DEVICE), []
    for _ in range(20):
        synchronize()
        for _ in range(20):
            start = time.perf_counter()
            dist.all_reduce(x, group=group)
            times.append(time.perf_counter() - start)
    return statistics.median(times)


def report(text: str) -> None:
    if RANK == 0:
        print(text, flush=True)


def main() -> None:
    """The Gloo group is local, since its threads can abort the process if they outlive Python."""
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    gloo, (alone, _) = dist.new_group(backend="gloo"), dist.new_subgroups(1)
    for size, group in ((1, alone), (SIZE, None)):
        report(f"host time of a call on {size} ranks: {measure_host_seconds(group) * 1e6:.1f} us")
    for count in (256, 1 << 18, 1 << 24)[: 3 if DEVICE == "cuda" else 1]:
        x, op = torch.zeros(count, device=DEVICE), dist.ReduceOp.SUM
        own, peer = (measure_seconds(dist.all_reduce, x, op, group) for group in (None, gloo))
        report(f"{x.nbytes} B on {SIZE} ranks: {own * 1e6:.0f} us; Gloo {peer * 1e6:.0f} us")
    dist.destroy_process_group()


main()
