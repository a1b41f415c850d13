"""Starts the ranks of an example, so that one command can compare several jobs."""

import multiprocessing
import os
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

import allfold.torch  # noqa: F401


def run(size: int, body: Callable[[], Any], backend: str = "allfold", link: str = "shm") -> Any:
    """Runs `body` in `size` processes of one thread each, and returns rank 0's result."""

    def start(rank: int, folder: str) -> None:
        os.environ.update(ALLFOLD_LINK=link, GLOO_SOCKET_IFNAME="lo")
        dist.init_process_group(backend, f"file://{folder}/store", rank=rank, world_size=size)
        result = body()
        if rank == 0:
            torch.save(result, f"{folder}/result")
        dist.destroy_process_group()

    with tempfile.TemporaryDirectory() as folder:
        sys.stdout.flush()  # or each child would print it again
        fork = multiprocessing.get_context("fork")
        processes = [fork.Process(target=start, args=(rank, folder)) for rank in range(size)]
        for process in processes:
            process.start()
        for process in processes:
            process.join()
        if any(process.exitcode for process in processes):
            raise SystemExit("a rank has failed")
        return torch.load(f"{folder}/result")


# A matrix product's bits may depend on the number of threads.
torch.set_num_threads(1)
