"""Communicators: making them, and all that moves no data."""

import array
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, Self

from . import _arrays, _core
from ._arrays import Array
from ._calls import Calls
from ._core import Request
from ._types import Receipt

NO_COLOR = -1


class Communicator(Calls[None, Array, Receipt]):
    """One rank's end of a group of ranks. Threads that share it take turns.

    `start` has the same calls in their non-blocking form: `comm.start.allreduce(x).wait()`.
    `stream_ordered` has them in a form that, for CUDA arrays, only adds work to their stream."""

    def __init__(self, handle: _core.Handle) -> None:
        super().__init__(handle.run)
        self._handle = handle
        self.rank, self.size = handle.place()
        self.start: Calls[Request[None], Request[Array], Request[Receipt]] = Calls(handle.start)
        self.stream_ordered: Calls[None, Array, Receipt] = Calls(handle.run_stream_ordered)

    def __repr__(self) -> str:
        return f"<allfold.Communicator: rank {self.rank} of {self.size}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def alloc(self, size: int) -> memoryview:
        """Collective. `size` zeroed bytes that peers on the host reach without a copy."""
        return memoryview(self._handle.alloc(size))

    def zeros(self, shape: int | Sequence[int], dtype: Any = "float32") -> Array:
        """Collective. An array on `alloc` memory: a tensor for a torch dtype, else NumPy's."""
        return _arrays.zeros(self.alloc, shape, dtype)

    def split(self, color: int | None, key: int = 0) -> "Communicator | None":
        """Collective. Ranks of one color form a communicator, ordered by key and then by rank."""
        handle = self._handle.split(NO_COLOR if color is None else color, key)
        return handle and Communicator(handle)

    def duplicate(self) -> "Communicator":
        """Collective. The same ranks, with a sequence of calls of their own."""
        copy = self.split(0)
        assert copy
        return copy

    def shrink(self) -> "Communicator":
        """For all ranks that are left after a failure: a new communicator of them."""
        return Communicator(self._handle.shrink())

    def set_threads(self, threads: int) -> None:
        """Collective. Spreads this rank's large blocking calls over up to `threads` threads."""
        self._handle.set_threads(threads)

    def set_timeout(self, seconds: float) -> None:
        """How long a call may wait without progress; `math.inf` for ever."""
        self._handle.set_timeout(seconds)

    def refuse(self, reason: str) -> NoReturn:
        """Takes the place of a collective: raises ArgumentError, and the others get `reason`."""
        raise self._handle.refuse(reason)

    def check_status(self) -> None:
        """Raises the error that has failed the communicator, if any. It never waits."""
        self._handle.check_status()

    def synchronize(self) -> None:
        """Waits for the stream-ordered calls made outside any graph, and raises their error."""
        self._handle.synchronize()

    def abort(self) -> None:
        """From any thread: fails the communicator on every rank, so that waiting calls end."""
        self._handle.abort()

    def close(self) -> None:
        """Local. Aborts calls that other threads are in. Arrays from `zeros` stay valid."""
        self._handle.close()


def init(
    *,
    timeout: float | None = None,
    job: str | None = None,
    rank: int = 0,
    size: int = 0,
    exchange: Callable[[bytes], bytes] | None = None,
    name: str | None = None,
    global_ranks: Sequence[int] | None = None,
) -> Communicator:
    """Collective. Rank and size come from the launcher; without one there is one rank.

    Processes that you start yourself pass `rank`, `size`, and either a `job` name, on one host, or
    an `exchange`, which takes this rank's bytes and returns those of all ranks, joined in order.

    If they are one group of a larger job, errors start with `name`, and refer to rank r as
    global_ranks[r]."""
    packed_ranks = None if global_ranks is None else array.array("i", global_ranks).tobytes()
    return Communicator(_core.init(timeout, job, rank, size, exchange, name, packed_ranks))


def init_threads(size: int, *, timeout: float | None = None) -> list[Communicator]:
    """Ranks for this process's own threads, one for each."""
    return [Communicator(handle) for handle in _core.init_threads(size, timeout)]
