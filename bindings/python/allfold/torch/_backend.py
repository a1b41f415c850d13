"""From PyTorch 2.16 on: a back end inside PyTorch's own ProcessGroup, as Gloo is."""

from datetime import timedelta
from typing import Any

import torch

from ._operations import Operations, groups
from ._work import forward_wrapper_method

forward_wrapper_method("is_success")
forward_wrapper_method("exception")


class Backend(Operations, torch._C._distributed_c10d.Backend):  # type: ignore[misc]
    supports_splitting = True

    def __init__(
        self,
        store: Any,
        rank: int,
        size: int,
        timeout: timedelta,
        name: str,
        global_ranks: list[int],
    ) -> None:
        torch._C._distributed_c10d.Backend.__init__(self, rank, size)
        self.open(store, rank, size, timeout, name, global_ranks)

    def _set_group_uid(self, name: str) -> None:
        super()._set_group_uid(name)
        groups[name] = self

    def split(self, store: Any, ranks: list[int], opts: Any) -> "Backend | None":
        if self.comm.rank not in ranks:
            return None
        parent_ranks = self._global_ranks or range(self.comm.size)
        global_ranks = [parent_ranks[rank] for rank in ranks]
        rank = ranks.index(self.comm.rank)
        return Backend(store, rank, len(ranks), opts._timeout, opts.group_name, global_ranks)

    def perform_nocolor_split(self, device: Any) -> None:
        """Ranks outside a new group take no part in making it."""


def create(opts: Any, _backend_options: object) -> Backend:
    return Backend(
        opts.store,
        opts.group_rank,
        opts.group_size,
        opts.timeout,
        opts.group_id,
        opts.global_ranks_in_group,
    )
