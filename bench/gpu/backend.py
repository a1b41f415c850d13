"""One of several processes that share the device, under the PyTorch back end."""

import copy
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional_collectives
from common import DEVICE, check_same, join_process_group, values
from torch import Tensor
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import allfold.torch

RANK, SIZE = join_process_group("backend")


def run_collectives(device: str, count: int) -> list[Any]:
    x, strided = (values(RANK + 9 * i, count, 8).to(device) for i in range(2))
    parts, small = [x.new_empty(count, 8) for _ in range(SIZE)], [x[0].clone(), x[1].clone()]
    dist.all_reduce(strided.view(count, 2, 4).permute(2, 0, 1)[::2], dist.ReduceOp.MAX)
    dist.all_reduce(strided.view(count, 2, 4).permute(2, 0, 1)[1::2], async_op=True).wait()
    dist.all_gather(parts, x, async_op=True).get_future().wait()
    dist.group.WORLD.allreduce_coalesced(small)
    h, y = allfold.torch.allreduce_norm(x, strided, strided[0])
    dist.all_reduce(x, dist.ReduceOp.AVG)
    dist.broadcast(h, SIZE - 1)
    exchanged = x.new_empty(SIZE * (RANK + 1))
    splits = list(range(1, SIZE + 1))
    dist.all_to_all_single(exchanged, y.view(-1)[: sum(splits)], [RANK + 1] * SIZE, splits)
    sent = dist.isend(y, (RANK + 1) % SIZE)
    dist.recv(parts[0], (RANK - 1) % SIZE)
    sent.wait()
    dist.barrier()
    return [x, strided, parts, small, h, y, exchanged]


def check_asynchronous_call() -> None:
    """Rank 0 returns before its peers call, and its wait returns while the GPU is still busy."""
    x, token = torch.full((1000,), float(RANK), device=DEVICE), torch.zeros(1)
    dist.all_reduce(x.clone())
    if RANK:
        dist.recv(token, 0)
    torch.cuda._sleep(10**9)
    work = dist.all_reduce(x, async_op=True)
    for peer in range(1, SIZE) if RANK == 0 else ():
        dist.send(token, peer)
    work.wait()
    check_same("a wait is a stream's wait", torch.cuda.current_stream().query(), False)
    check_same("asynchronous", x, torch.full((1000,), SIZE * (SIZE - 1) / 2))


def check_training() -> None:
    """DDP, accumulate_gradients and FSDP2 against one process that sees every rank's batch."""
    torch.manual_seed(1)
    layers = [torch.nn.Linear(64, 130), torch.nn.Tanh(), torch.nn.Linear(130, 7)]
    reference = torch.nn.Sequential(*layers).to(DEVICE)
    ddp, accumulating = (DistributedDataParallel(copy.deepcopy(reference)) for _ in range(2))
    allfold.torch.accumulate_gradients(accumulating, 2)
    sharded, mesh = copy.deepcopy(reference), init_device_mesh(DEVICE, (SIZE,))
    for module in (sharded[0], sharded[2], sharded):
        fully_shard(module, mesh=mesh)
    batches = torch.randn(4, SIZE, 2, 5, 64).to(DEVICE)
    for model in (reference, ddp, accumulating, sharded):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for batch in batches:
            own = batch if model is reference else batch[RANK]
            optimizer.zero_grad()
            for micro_batch in own if model is accumulating else [own]:
                model(micro_batch).square().mean().backward()
            optimizer.step()
        for actual, expected in zip(model.parameters(), reference.parameters(), strict=True):
            torch.testing.assert_close(
                actual.full_tensor() if model is sharded else actual, expected
            )


def run_layer(x: Tensor, residual: Tensor, weight: Tensor) -> list[Tensor]:
    group = dist.group.WORLD
    h, y = allfold.torch.allreduce_norm(x * 2, residual, weight)
    gathered = functional_collectives.all_gather_tensor(y * 4, 0, group)
    part = functional_collectives.reduce_scatter_tensor(gathered, "sum", 0, group)
    return [h, functional_collectives.all_reduce(part - x, "sum", group) * 0.5]


def check_graphs() -> None:
    def create_inputs(seed: int) -> list[Tensor]:
        return [values(seed + RANK, 8, 512), values(seed + 50, 8, 512), values(seed + 51, 512)]

    static_inputs = [each.to(DEVICE) for each in create_inputs(0)]
    graph, compiled = torch.cuda.CUDAGraph(), torch.compile(run_layer, mode="reduce-overhead")
    with torch.cuda.graph(graph):
        static_outputs = run_layer(*static_inputs)
    for seed in range(100, 600, 100):
        inputs = create_inputs(seed)
        expected = run_layer(*inputs)
        for static, fresh in zip(static_inputs, inputs, strict=True):
            static.copy_(fresh)
        graph.replay()
        check_same("torch.cuda.graph", static_outputs, expected)
        call_count = dist.group.WORLD._get_sequence_number_for_group()
        check_same("reduce-overhead", compiled(*static_inputs), expected)
    # The last iteration was a replay, which makes no call on the host.
    check_same("host calls", dist.group.WORLD._get_sequence_number_for_group(), call_count)


for length in (5, 700001):
    check_same(
        ("collectives", length), run_collectives(DEVICE, length), run_collectives("cpu", length)
    )
for check in (check_training, *([check_asynchronous_call, check_graphs] * (DEVICE == "cuda"))):
    check()
    if RANK == 0:
        print(check.__name__.removeprefix("check_"), "matches", flush=True)
dist.destroy_process_group()
