"""Up to PyTorch 2.15: a whole ProcessGroup.

There a back end cannot be written in Python (to 2.13), or its Work cannot be polled or asked for
its source (2.14 and 2.15)."""

import sys
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch._C import _distributed_c10d as c10d

import allfold

from ._operations import Operations, groups


def with_options(method: Callable[..., Any], options: type, *fields: str) -> Callable[..., Any]:
    """Python callers reach the methods directly, past the binding that would give default options,
    and take bare tensors with `fields` in place of the options."""
    arguments = method.__code__.co_argcount - 2

    def call(self: Any, *given: Any, opts: Any = None, **named: Any) -> Any:
        if len(given) > arguments and hasattr(given[-1], "asyncOp"):
            return method(self, *given)
        if opts is None:
            opts = options()
            named |= zip((*fields, "timeout"), given[arguments:], strict=False)
            for name, value in named.items():
                setattr(opts, {"op": "reduceOp", "root": "rootRank"}.get(name, name), value)
        given = given[:arguments]
        if method.__name__ in TAKE_LISTS and any(isinstance(a, torch.Tensor) for a in given):
            given = tuple([each] for each in given)
        return method(self, *given, opts)

    return call


TAKE_LISTS = {
    "allreduce",
    "reduce",
    "reduce_scatter",
    "broadcast",
    "allgather",
    "gather",
    "scatter",
}


class Blank(c10d.Backend):  # type: ignore[misc]
    options = None

    def getBackendName(self) -> str:
        return "allfold"


class Group(Operations, dist.ProcessGroup):  # type: ignore[misc]
    allreduce = with_options(Operations.allreduce, c10d.AllreduceOptions, "op")
    allreduce_coalesced = with_options(
        Operations.allreduce_coalesced, c10d.AllreduceCoalescedOptions
    )
    reduce = with_options(Operations.reduce, c10d.ReduceOptions, "root", "op")
    reduce_scatter = with_options(Operations.reduce_scatter, c10d.ReduceScatterOptions, "op")
    broadcast = with_options(Operations.broadcast, c10d.BroadcastOptions, "root")
    allgather = with_options(Operations.allgather, c10d.AllgatherOptions)
    allgather_coalesced = with_options(Operations.allgather_coalesced, c10d.AllgatherOptions)
    gather = with_options(Operations.gather, c10d.GatherOptions, "root")
    scatter = with_options(Operations.scatter, c10d.ScatterOptions, "root")
    alltoall = with_options(Operations.alltoall, c10d.AllToAllOptions)
    barrier = with_options(Operations.barrier, c10d.BarrierOptions)

    # The second names are those from before 2.13.
    all_gather_single = _allgather_base = with_options(
        Operations.all_gather_single, c10d.AllgatherOptions
    )
    all_gather_single_coalesced = allgather_into_tensor_coalesced = with_options(
        Operations.all_gather_single_coalesced, c10d.AllgatherOptions
    )
    reduce_scatter_single = _reduce_scatter_base = with_options(
        Operations.reduce_scatter_single, c10d.ReduceScatterOptions
    )
    reduce_scatter_single_coalesced = reduce_scatter_tensor_coalesced = with_options(
        Operations.reduce_scatter_single_coalesced, c10d.ReduceScatterOptions
    )
    all_to_all_single = alltoall_base = with_options(
        Operations.all_to_all_single, c10d.AllToAllOptions
    )

    supports_coalescing = supports_splitting = supports_tensor_alloc = False

    def __init__(self, opts: Any) -> None:
        dist.ProcessGroup.__init__(self, opts.group_rank, opts.group_size)
        self._store, self._description = opts.store, ""
        if torch.__version__ >= (2, 15):  # its flight recorder asks for the default back end
            self._register_backend(
                torch.device("cpu"), self.CUSTOM, Blank(self.rank(), self.size())
            )
            self._set_default_backend(self.CUSTOM)
        self.open(
            opts.store,
            opts.group_rank,
            opts.group_size,
            opts.timeout,
            opts.group_id,
            opts.global_ranks_in_group,
        )

    def monitored_barrier(self, timeout: timedelta, wait_all_ranks: bool = False) -> None:
        opts = c10d.BarrierOptions()
        opts.timeout = timeout
        super().monitored_barrier(opts)

    # PyTorch's own would ask the back ends, of which there are none.

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device("cpu"), torch.device("cuda")]

    def _get_backend(self, device: torch.device) -> "Group":
        if device.type not in ("cpu", "cuda"):
            raise allfold.UnsupportedError(f"this group has no back end for {device.type}")
        return self

    def get_group_store(self) -> Any:
        return self._store

    def _has_hooks(self) -> bool:
        return False

    def getGroupName(self) -> str:
        return str(self._name)

    def setGroupName(self, name: str) -> None:
        self._name = name
        groups[name] = self

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description


def create(opts: Any, _backend_options: object) -> Group:
    # Only the caller's frame tells of the other back ends, which it would drop without a word.
    config = sys._getframe(1).f_locals["backend_config"]
    if set(config.get_device_backend_map().values()) != {"allfold"}:
        raise allfold.UnsupportedError(
            f'the mixed back ends "{config}" need PyTorch 2.16, and this is {torch.__version__}: '
            'make the CPU\'s group apart, with new_group(backend="allfold")'
        )
    return Group(opts)
