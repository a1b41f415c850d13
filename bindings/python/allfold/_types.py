"""Errors and results. The extension imports this."""

import builtins
from typing import Any, NamedTuple


class Error(RuntimeError):
    """Any error of Allfold's. The message names the rank that it comes from."""


class ArgumentError(Error, ValueError):
    """A bad argument or setting. The communicator lives if every rank's call was refused."""


class UnsupportedError(Error):
    """This build or this machine cannot do it."""


class ResourceError(Error):
    """The system refused memory or a system call."""


class MismatchError(Error):
    """Ranks made different calls, or only some had bad arguments."""


class PeerError(Error):
    """A rank died, exited, closed its communicator or cannot be reached."""


class TimeoutError(Error, builtins.TimeoutError):
    """A call made no progress for the communicator's timeout."""


class DeadlockError(Error):
    """Every rank waits for another."""


class AbortedError(Error):
    """A rank aborted or shrank the communicator, or was interrupted."""


class DeviceError(Error):
    """A GPU or its driver failed."""


class CompileError(Error):
    """A fault in a kernel's source. The message has the file, the line, the column and a caret."""


# By allfold_status.
ERRORS = (
    Error,
    ArgumentError,
    UnsupportedError,
    ResourceError,
    ResourceError,
    MismatchError,
    PeerError,
    TimeoutError,
    DeadlockError,
    AbortedError,
    DeviceError,
)


class StagedOutput(NamedTuple):
    """Private. Takes the place of the dense array `stage` in a call. When the call succeeds, each
    of `copies`, a (destination, dense view of `stage`) pair, is copied from right to left."""

    stage: Any
    copies: list[tuple[Any, Any]]


class Receipt(NamedTuple):
    """Where a message came from, and how many elements it had."""

    source: int
    tag: int
    length: int
