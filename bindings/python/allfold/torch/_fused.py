"""All-reduce, residual add and RMSNorm as one operator, which torch.compile keeps in its graph."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import allfold

from ._operations import find_group, group_name

library = torch.library.Library("allfold", "DEF")
library.define(
    "allreduce_norm(Tensor[] inputs, Tensor? residual, Tensor weight, float eps, str group_name, "
    "bool round_before_weight, bool equal_on_all_ranks) -> (Tensor, Tensor)"
)


def allocate(inputs: Sequence[Tensor], *_: object) -> tuple[Tensor, Tensor]:
    return inputs[0].new_empty(inputs[0].shape), inputs[0].new_empty(inputs[0].shape)


def run(
    inputs: Sequence[Tensor],
    residual: Tensor | None,
    weight: Tensor,
    eps: float,
    name: str,
    round_before_weight: bool,
    equal_on_all_ranks: bool,
) -> tuple[Tensor, Tensor]:
    h, y = allocate(inputs)
    find_group(name).blocking_calls.allreduce(
        inputs[0] if len(inputs) == 1 else list(inputs),
        "sum",
        residual,
        weight,
        eps,
        out=h,
        normed=y,
        round_before_weight=round_before_weight,
        equal_on_all_ranks=equal_on_all_ranks,
    )
    return h, y


library.impl("allreduce_norm", run, "CPU")
library.impl("allreduce_norm", run, "CUDA")
library.impl("allreduce_norm", torch.library.fallthrough_kernel, "Autograd")
torch.library.register_fake("allfold::allreduce_norm", allocate, lib=library)
# The other ranks need the call, in its place, even where this rank has no use for its results.
torch.library._register_effectful_op(
    "allfold::allreduce_norm", torch.library.EffectType.ORDERED, lib=library
)


def allreduce_norm(
    x: Tensor | Sequence[Tensor],
    residual: Tensor | None,
    weight: Tensor,
    eps: float = 1e-6,
    group: Any = None,
    *,
    round_before_weight: bool = False,
    equal_on_all_ranks: bool = False,
) -> tuple[Tensor, Tensor]:
    """Returns h, the sum of `x` over the ranks plus `residual`, and the RMSNorm of h's rows.

    `x` may be several tensors, which are summed first. No argument is written."""
    inputs = [x] if isinstance(x, Tensor) else list(x)
    if torch.is_grad_enabled() and any(
        tensor is not None and tensor.requires_grad for tensor in (*inputs, residual, weight)
    ):
        raise allfold.UnsupportedError("allreduce_norm has no gradient: use torch.no_grad()")
    h, y = torch.ops.allfold.allreduce_norm.default(
        inputs, residual, weight, eps, group_name(group), round_before_weight, equal_on_all_ranks
    )
    return h, y
