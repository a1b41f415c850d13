"""The kernel compiler. Its library is loaded at the first use."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ._communicator import Communicator
from ._types import ArgumentError

ALL_THREADS = 4


class Module:
    """Each kernel is a method. It takes the parameters that are not `out`, by position or by name,
    and returns the `out` arrays and the results, as a tuple if there are several. An `out` array
    may be given by name."""

    def __init__(self, kernels: dict[str, Callable[..., Any]]) -> None:
        vars(self).update(kernels)

    def __repr__(self) -> str:
        return f"<allfold.Module: {'; '.join(kernel.__doc__ for kernel in vars(self).values())}>"

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Callable[..., Any]: ...


def compile(
    text: str | bytes,
    target: str = "c",
    threads: int | None = None,
    comm: Communicator | None = None,
    *,
    name: str | os.PathLike[str] = "<text>",
    all_threads: bool = False,
) -> Module:
    """`target` is "c", "cuda", "opencl", one such as "cuda:1", "auto" or "interpreter".

    On the CPU, a call uses as many of `threads` as its size is worth, or with `all_threads` all."""
    from . import _kernels

    if threads is not None and threads < 1:
        raise ArgumentError(f"threads is {threads}, but must be positive")
    if comm is not None and not isinstance(comm, Communicator):
        raise ArgumentError(f"comm is a {type(comm).__name__}, but must be a Communicator")
    source = text.encode() if isinstance(text, str) else text
    flags, handle = ALL_THREADS if all_threads else 0, comm._handle if comm else None
    return Module(_kernels.compile(source, os.fsencode(name), target, threads or 0, flags, handle))


def compile_file(
    path: str | os.PathLike[str],
    target: str = "c",
    threads: int | None = None,
    comm: Communicator | None = None,
    *,
    all_threads: bool = False,
) -> Module:
    text = Path(path).read_bytes()
    return compile(text, target, threads, comm, name=path, all_threads=all_threads)
