"""Allfold under PyTorch. Importing this registers the torch.distributed back end "allfold"."""

from typing import Any

import torch
import torch.distributed as dist

import allfold

if torch.__version__ < (2, 11):
    raise ImportError(f"allfold.torch needs PyTorch 2.11 or later, not {torch.__version__}")

from ._accumulate import accumulate_gradients
from ._fused import allreduce_norm
from ._operations import find_group, group_name

__all__ = ["accumulate_gradients", "allreduce_norm", "communicator"]


def communicator(group: Any = None) -> allfold.Communicator:
    """The communicator of a process group's collectives, for `zeros` and Allfold's own calls."""
    return find_group(group_name(group)).comm


def register() -> None:
    """PyTorch calls this through the entry point, from 2.14 on."""
    if torch.__version__ >= (2, 16):
        from ._backend import create
    else:
        from ._group import create
    dist.Backend.register_backend("allfold", create, extended_api=True, devices=["cpu", "cuda"])


register()
