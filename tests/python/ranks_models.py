"""What PyTorch builds on a process group. Every rank of a torchrun job runs this file."""

import shutil
import tempfile

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
import torch.distributed.checkpoint as checkpoint
from ranks_collectives import RANK, SIZE, equal, everyones, total
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, parallel
from torch.nn.parallel import DistributedDataParallel

import allfold.torch

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
BATCHES = everyones((6, 12), seed=70)


def network():
    torch.manual_seed(1)
    return nn.Sequential(nn.Linear(12, 24 * SIZE), nn.Tanh(), nn.Linear(24 * SIZE, 12))


def train(model, batch, steps=3):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for _ in range(steps):
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
    return [p.full_tensor() if hasattr(p, "full_tensor") else p for p in model.parameters()]


@pytest.fixture(scope="module")
def mesh():
    return init_device_mesh("cpu", (SIZE,))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"bucket_cap_mb": 0.001, "gradient_as_bucket_view": True},
        {"find_unused_parameters": True},
    ],
)
def test_ddp(options):
    got = train(DistributedDataParallel(network(), **options), BATCHES[RANK])
    torch.testing.assert_close(got, train(network(), torch.cat(BATCHES)))


def test_ddp_with_sparse_gradients():
    def embedding():
        torch.manual_seed(1)
        return nn.Embedding(50, 4, sparse=True)

    tokens = torch.arange(3 * SIZE).remainder(5).chunk(SIZE)
    got = train(DistributedDataParallel(embedding()), tokens[RANK])
    torch.testing.assert_close(got, train(embedding(), torch.cat(tokens)))


def test_fsdp_and_checkpoints(mesh):
    model = network()
    for module in (model[0], model[2], model):
        fully_shard(module, mesh=mesh)
    trained = train(model, BATCHES[RANK])
    torch.testing.assert_close(trained, train(network(), torch.cat(BATCHES)))

    dist.broadcast_object_list(folder := [tempfile.mkdtemp() if RANK == 0 else None])
    checkpoint.save(model.state_dict(), checkpoint_id=f"{folder[0]}/now")
    checkpoint.async_save(model.state_dict(), checkpoint_id=f"{folder[0]}/later").result()
    for name in ("now", "later"):
        loaded = network().state_dict()
        checkpoint.load(loaded, checkpoint_id=f"{folder[0]}/{name}")
        equal(list(loaded.values()), trained)
    dist.barrier()
    if RANK == 0:
        shutil.rmtree(folder[0])


def test_tensor_parallelism(mesh):
    plan = {"0": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()}
    model = parallel.parallelize_module(network(), mesh, plan)
    torch.testing.assert_close(train(model, BATCHES[0]), train(network(), BATCHES[0]))


def test_dtensors_on_a_mesh_of_two_dimensions():
    mesh = init_device_mesh("cpu", (SIZE // 2, 2) if SIZE % 2 == 0 else (1, SIZE))
    x = distribute_tensor(BATCHES[RANK].clone(), mesh, [Shard(0), Shard(1)])
    equal(x.redistribute(mesh, [Replicate(), Shard(0)]).full_tensor(), BATCHES[0])
    with pytest.raises(allfold.ArgumentError, match=r"DTensor.*no memory of its own"):
        allfold.init().allreduce(x)


def test_functional_collectives(mesh):
    inputs = everyones((SIZE, 4))

    def calls(x):
        return [
            functional.all_reduce(x, "sum", mesh) + 0,
            functional.all_gather_tensor(x, 0, mesh) + 0,
            functional.reduce_scatter_tensor(x, "sum", 0, mesh) + 0,
            functional.all_to_all_single(x, None, None, mesh) + 0,
            functional.broadcast(x, 1, mesh) + 0,
            torch.maximum(*functional.all_reduce_coalesced([x, x], "max", mesh)),
        ]

    wanted = [total(inputs), torch.cat(inputs), total(inputs)[RANK : RANK + 1]]
    wanted += [torch.stack([x[RANK] for x in inputs]), inputs[1], total(inputs, torch.maximum)]
    equal(calls(inputs[RANK]), wanted)
    equal(torch.compile(calls, fullgraph=True)(inputs[RANK]), wanted)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("explicit", [False, True])
def test_the_fused_operator(compiled, explicit):
    inputs, residual, weight = everyones((3, 64)), everyones((3, 64), seed=9)[0], everyones(64)[0]
    group = dist.new_group() if explicit else None

    def layers(x):
        unused = allfold.torch.allreduce_norm(-x, None, weight, group=group)
        h, y = allfold.torch.allreduce_norm([x, x], residual, weight, 1e-5, group)
        return h, y, unused[0] if RANK == 0 else x

    with torch.no_grad():
        h, y, _ = (torch.compile(layers, fullgraph=True) if compiled else layers)(inputs[RANK])
    equal(h, total(inputs) * 2 + residual)
    torch.testing.assert_close(y, nn.functional.rms_norm(h, (64,), weight, 1e-5))
    with pytest.raises(allfold.UnsupportedError, match="no gradient"):
        allfold.torch.allreduce_norm(h, None, nn.Parameter(weight))
