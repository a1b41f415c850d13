"""The sums of a model's gradients over micro-batches and ranks, and their placeholders."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.utils._pytree import tree_map_only

import allfold

Resolver = Callable[[Tensor], Tensor]
"""Completes the reduction, and returns the gradient of the given parameter."""


class PendingGradient(Tensor):  # type: ignore[misc]
    """Occupies `.grad` while the sum over the ranks is outstanding. It has no memory: any use of it
    calls `resolve`, and continues on the tensor that this returns."""

    resolve: Callable[[], Tensor]

    def __new__(cls, parameter: Tensor, resolve: Callable[[], Tensor]) -> "PendingGradient":
        self: PendingGradient = Tensor._make_wrapper_subclass(
            cls, parameter.shape, dtype=parameter.dtype, device=parameter.device
        )
        self.resolve = resolve
        return self

    @classmethod
    def __torch_function__(cls, function: Any, _types: Any, args: Any, kwargs: Any = None) -> Any:
        args, kwargs = tree_map_only(cls, lambda pending: pending.resolve(), (args, kwargs or {}))
        return function(*args, **kwargs)

    @classmethod
    def __torch_dispatch__(cls, function: Any, *_: Any, **__: Any) -> Any:
        raise allfold.UnsupportedError(
            f"{function} used a gradient before the last micro-batch of accumulate_gradients"
        )


def get_sum_dtype(parameter: Tensor) -> Any:
    """16-bit gradients are rounded once, after the division."""
    return torch.float32 if parameter.element_size() == 2 else parameter.dtype


class GradientSum:
    """One parameter's gradients on this rank. Each backward pass is one leaf of the tree."""

    def __init__(self, parameter: Tensor, buffer: Tensor, resolve: Resolver) -> None:
        self.parameter, self.buffer = parameter, buffer.view(parameter.shape)
        self.placeholder = PendingGradient(parameter, functools.partial(resolve, parameter))
        self.leaf_count = 0
        self._accumulator = allfold.Accumulator(buffer)

    def reset(self) -> None:
        self._accumulator.reset()
        self.leaf_count = 0

    def is_pending(self) -> bool:
        return self.parameter.grad is self.placeholder

    def take_gradient(self, pass_index: int) -> None:
        """Moves `.grad` into the sum. Adding -0, for passes without a gradient, changes no bit."""
        gradient = self.parameter.grad
        if gradient is self.placeholder:
            return
        self.parameter.grad = self.placeholder
        if gradient is None:
            return
        if gradient.is_sparse:
            raise allfold.UnsupportedError("accumulate_gradients takes no sparse gradients")
        for _ in range(self.leaf_count, pass_index):
            self._accumulator.add(self.buffer.fill_(-0.0))
        if gradient.dtype is not self.buffer.dtype:
            gradient = gradient.to(self.buffer.dtype)
        self._accumulator.add(gradient.resolve_conj().resolve_neg())
        self.leaf_count = pass_index + 1

    def write_buffer(self) -> None:
        if self.leaf_count:
            allfold.apply(self._accumulator, out=self.buffer)
        else:
            self.buffer.fill_(-0.0)

    def compute_mean(self, divisor: int) -> Tensor:
        """From the all-reduced buffer, in the parameter's type and layout."""
        return torch.div(self.buffer, divisor, out=torch.empty_like(self.parameter))


class Bucket:
    """Parameters of one type, whose sums travel in one all-reduce."""

    def __init__(self, parameters: list[Tensor], resolve: Resolver) -> None:
        counts = [parameter.numel() for parameter in parameters]
        self._buffer = parameters[0].new_empty(sum(counts), dtype=get_sum_dtype(parameters[0]))
        self.sums = [
            GradientSum(parameter, buffer, resolve)
            for parameter, buffer in zip(parameters, self._buffer.split(counts), strict=True)
        ]

    def start_allreduce(self, group: Any) -> Any:
        for gradient_sum in self.sums:
            gradient_sum.write_buffer()
        return dist.all_reduce(self._buffer, group=group, async_op=True)


def create_buckets(parameters: list[Tensor], bucket_bytes: int, resolve: Resolver) -> list[Bucket]:
    """In reverse, which is roughly the order in which gradients become ready."""
    runs: list[list[Tensor]] = []
    run_bytes = 0
    for parameter in reversed(parameters):
        if (
            not runs
            or run_bytes >= bucket_bytes
            or get_sum_dtype(parameter) != get_sum_dtype(runs[-1][0])
        ):
            runs.append([])
            run_bytes = 0
        runs[-1].append(parameter)
        run_bytes += parameter.nbytes
    return [Bucket(run, resolve) for run in runs]
