"""All-reduce and its family, with the same bits everywhere.

comm = allfold.init()
comm.allreduce(x)
"""

from ._calls import apply
from ._communicator import Communicator, init, init_threads
from ._compiler import Module, compile, compile_file
from ._core import Accumulator, Request, wait_any
from ._core import version as __version__
from ._types import (
    AbortedError,
    ArgumentError,
    CompileError,
    DeadlockError,
    DeviceError,
    Error,
    MismatchError,
    PeerError,
    Receipt,
    ResourceError,
    TimeoutError,
    UnsupportedError,
)

__all__ = [
    "AbortedError",
    "Accumulator",
    "ArgumentError",
    "Communicator",
    "CompileError",
    "DeadlockError",
    "DeviceError",
    "Error",
    "MismatchError",
    "Module",
    "PeerError",
    "Receipt",
    "Request",
    "ResourceError",
    "TimeoutError",
    "UnsupportedError",
    "__version__",
    "apply",
    "compile",
    "compile_file",
    "init",
    "init_threads",
    "wait_any",
]
