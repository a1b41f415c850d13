"""PyTorch's tensors, straight into a communicator."""

import numpy as np
import pytest
import torch
from reference import on_threads, same, tree, values

import allfold

KERNELS = """
kernel scale(inout x: f32[n]) { for i < n { x[i] = x[i] * 2; } }
kernel copy(x: f32[n], out y: f32[n]) { for i < n { y[i] = x[i]; } }
"""


def test_bf16_sums_round_once_and_feed_the_norm():
    inputs = [torch.from_numpy(values(rank, (5, 64))).bfloat16() for rank in range(3)]
    residual, weight = inputs[0].flip(0), inputs[1][0].clone()
    h = tree([each.float() for each in inputs], torch.add).bfloat16() + residual
    squares = tree(list((h.float() ** 2).T), torch.add)[:, None]
    scaled = h.float() * (1 / (squares / 64 + 1e-6).sqrt())

    @on_threads(3)
    def _(comm):
        for rounds in (False, True):
            x = comm.zeros((5, 64), torch.bfloat16).copy_(inputs[comm.rank])
            y = comm.allreduce(x, residual=residual, weight=weight, round_before_weight=rounds)
            assert torch.equal(x, h)
            assert torch.equal(y, ((scaled.bfloat16() if rounds else scaled) * weight).bfloat16())


def test_views_parameters_and_types_that_are_only_moved():
    inputs = [values(rank, (2, 3, 4, 5)) for rank in range(3)]

    @on_threads(3)
    def _(comm):
        x = torch.tensor(inputs[comm.rank]).to(memory_format=torch.channels_last)
        comm.allreduce(torch.nn.Parameter(x) if comm.rank else x.contiguous().numpy())
        same(x, tree(inputs) if comm.rank else inputs[0])
        tiny = torch.full((7,), comm.rank, dtype=torch.float8_e4m3fn)
        comm.broadcast(tiny[3:], 2)
        assert tiny.float().tolist() == [comm.rank] * 3 + [2] * 4
        assert comm.zeros((0, 2), torch.int8).shape == (0, 2)


@pytest.mark.parametrize(
    "write",
    [
        lambda comm, x: comm.allreduce(x),
        lambda comm, x: comm.start.allreduce([torch.ones(3), x]).wait(),
        lambda comm, x: comm.allgather(torch.ones(3), x.view(1, 3)),
        lambda comm, x: comm.allreduce(torch.ones(3), weight=torch.ones(3), normed=x),
        lambda comm, x: allfold.apply([torch.ones(3)] * 2, out=x),
        lambda comm, x: allfold.compile(KERNELS, "interpreter").scale(x),
        lambda comm, x: allfold.compile(KERNELS, "interpreter").copy(torch.ones(3), y=x),
    ],
)
def test_writing_a_saved_tensor_makes_backward_raise(write):
    weight, x = torch.ones(3, requires_grad=True), torch.full((3,), 5.0)
    loss = (weight * x).sum()
    write(allfold.init(), x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with torch.inference_mode():
        write(allfold.init(), torch.ones(3))


def test_reading_a_saved_tensor_leaves_backward_valid():
    weight, x = torch.ones(3, requires_grad=True), torch.full((3,), 5.0)
    loss = (weight * x).sum()
    allfold.init().allreduce(x, out=torch.empty(3))
    assert allfold.compile(KERNELS, "interpreter").copy(x)._version == 0
    loss.backward()
    assert weight.grad.tolist() == [5] * 3


@pytest.mark.parametrize(
    ("message", "tensor"),
    [
        ("is_conj", torch.ones(2, dtype=torch.complex64).conj()),
        ("is_neg", torch.ones(2, dtype=torch.complex64).conj().imag),
        ("stride of 0", torch.ones(1).expand(3)),
        ("^x", torch.ones(2, device="meta")),
        ("^x", torch.ones(2).to_sparse()),
        ("no memory of its own", torch._subclasses.FakeTensorMode().from_tensor(torch.ones(4))[1:]),
        ("moved, but not reduced", torch.ones(2, dtype=torch.float8_e5m2)),
    ],
)
def test_tensors_without_plain_memory_are_refused(message, tensor):
    with pytest.raises(allfold.ArgumentError, match=message):
        allfold.init().allreduce(tensor)
    allfold.init().allreduce(np.ones(1))
