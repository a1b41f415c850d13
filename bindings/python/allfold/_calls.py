"""The collectives and messages, once for both their blocking and their started form."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from . import _core
from ._arrays import Array, empty_like

# The numbers of allfold.h. The order of the extension's arguments is in core/call.h.
ALLREDUCE, REDUCE, REDUCE_SCATTER, ALLGATHER, BROADCAST, GATHER, SCATTER = range(1, 8)
ALLTOALL, BARRIER, SEND, RECEIVE = range(8, 12)
UNEVEN, ROUND_BEFORE_WEIGHT, EQUAL_ON_ALL_RANKS = 1, 4, 8

Counts = Sequence[int] | None
Done = TypeVar("Done")
Normed = TypeVar("Normed")
Received = TypeVar("Received")


def fold(
    run: Callable[..., Normed],
    x: Array,
    op: str,
    residual: Array,
    weight: Array,
    eps: float,
    out: Array,
    normed: Array,
    flags: int,
) -> Normed:
    out = x if out is None else out
    if weight is not None and normed is None:
        normed = empty_like(out)
    return run(ALLREDUCE, x, out, op, None, None, flags, None, None, residual, weight, eps, normed)


def apply(
    x: Array,
    op: str = "sum",
    residual: Array = None,
    weight: Array = None,
    eps: float = 1e-6,
    *,
    out: Array = None,
    normed: Array = None,
    round_before_weight: bool = False,
) -> Array:
    """An all-reduce with no communicator: folds this call's inputs, and applies the epilogue."""
    flags = ROUND_BEFORE_WEIGHT if round_before_weight else 0
    return fold(_core.apply, x, op, residual, weight, eps, out, normed, flags)


class Calls(Generic[Done, Normed, Received]):
    """Arrays are matched by their elements in row-major order, whatever their shapes.

    An array with one part for each rank has parts of equal length, or those that `counts` gives.
    It may also be a list of the parts. If one rank passes counts or a list, the others pass either,
    or `uneven=True`."""

    def __init__(self, run: Callable[..., Any]) -> None:
        self._run: Callable[..., Done] = run
        self._fold: Callable[..., Normed] = run
        self._receive: Callable[..., Received] = run

    def allreduce(
        self,
        x: Array,
        op: str = "sum",
        residual: Array = None,
        weight: Array = None,
        eps: float = 1e-6,
        *,
        out: Array = None,
        normed: Array = None,
        round_before_weight: bool = False,
        equal_on_all_ranks: bool = False,
    ) -> Normed:
        """Folds `x` over the ranks, in place or into `out`, and adds `residual`.

        `x` is an array, a list of arrays that each get the result, or an Accumulator. With a
        `weight`, this returns the RMSNorm of the result's rows, in `normed` or in a new array."""
        if residual is None and weight is None and normed is None:
            return self._fold(ALLREDUCE, x, x if out is None else out, op)
        flags = ROUND_BEFORE_WEIGHT if round_before_weight else 0
        flags |= EQUAL_ON_ALL_RANKS if equal_on_all_ranks else 0
        return fold(self._fold, x, op, residual, weight, eps, out, normed, flags)

    def reduce(self, x: Array, root: int = 0, op: str = "sum", *, out: Array = None) -> Done:
        """As allreduce, but only the root gets the result."""
        return self._run(REDUCE, x, x if out is None else out, op, root)

    def reduce_scatter(
        self, x: Array, out: Array, op: str = "sum", *, counts: Counts = None
    ) -> Done:
        """Rank r's `out` gets the fold of part r of every rank's `x`."""
        return self._run(REDUCE_SCATTER, x, out, op, None, None, None, counts)

    def allgather(self, x: Array, out: Array, *, counts: Counts = None) -> Done:
        """Part r of `out` gets rank r's `x`."""
        return self._run(ALLGATHER, x, out, None, None, None, None, None, counts)

    def broadcast(self, x: Array, root: int = 0) -> Done:
        """Every rank's `x` gets the root's."""
        return self._run(BROADCAST, x, x, None, root)

    def gather(
        self,
        x: Array,
        out: Array = None,
        root: int = 0,
        *,
        counts: Counts = None,
        uneven: bool = False,
    ) -> Done:
        """Part r of the root's `out` gets rank r's `x`. Other ranks need no `out`."""
        return self._run(GATHER, x, out, None, root, None, UNEVEN if uneven else 0, None, counts)

    def scatter(
        self, x: Array, out: Array, root: int = 0, *, counts: Counts = None, uneven: bool = False
    ) -> Done:
        """Rank r's `out` gets part r of the root's `x`. Other ranks may pass None for `x`."""
        return self._run(SCATTER, x, out, None, root, None, UNEVEN if uneven else 0, counts)

    def alltoall(
        self, x: Array, out: Array = None, *, counts: Counts = None, out_counts: Counts = None
    ) -> Done:
        """Part s of rank r's `out`, or of its `x`, gets part r of rank s's `x`."""
        out = x if out is None else out
        return self._run(ALLTOALL, x, out, None, None, None, None, counts, out_counts)

    def barrier(self) -> Done:
        """Ends once every rank has called it."""
        return self._run(BARRIER)

    def send(self, x: Array, peer: int, tag: int = 0) -> Done:
        """Ends when `x` may be reused, which can be as late as the matching receive."""
        return self._run(SEND, x, None, None, peer, tag)

    def receive(self, out: Array, peer: int | None = None, tag: int | None = None) -> Received:
        """Takes a message of `out`'s type, which may be shorter. None matches any peer or tag."""
        return self._receive(RECEIVE, None, out, None, peer, tag)
