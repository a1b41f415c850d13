from collections.abc import Callable
from typing import Any

from ._core import Handle

def compile(
    text: bytes, name: bytes, target: str, threads: int, flags: int, comm: Handle | None, /
) -> dict[str, Callable[..., Any]]: ...
