"""torch.distributed on f32 sums, driven by serve.c. `allfold run` starts it."""

import ctypes
import os
import sys
import warnings
from collections.abc import Callable
from ctypes import CFUNCTYPE, c_bool, c_int, c_size_t, c_void_p
from typing import Any

import torch
import torch.distributed as dist
from cases import Kind

import allfold.torch  # noqa: F401

Prepare = CFUNCTYPE(None, c_int, c_void_p, c_size_t, c_void_p, c_size_t)
Call = CFUNCTYPE(None, c_void_p, c_bool)


class Contender(ctypes.Structure):
    _fields_ = (
        ("rank", c_int),
        ("size", c_int),
        ("has_helper_threads", c_int),
        ("prepare", Prepare),
        ("call", Call),
        ("allocate", c_void_p),
    )


def tensor_at(address: int, length: int) -> Any:
    if not length:
        return torch.empty(0)
    return torch.frombuffer((ctypes.c_float * length).from_address(address), dtype=torch.float32)


def bind(kind: Kind, source: Any, target: Any) -> Callable[[], object]:
    rank, size = dist.get_rank(), dist.get_world_size()
    parts = list((source if kind == Kind.SCATTER else target).chunk(size)) if rank == 0 else None

    def reduce() -> None:  # Gloo reduces in place, and may change the other ranks' inputs too
        dist.reduce(target.copy_(source) if rank == 0 else source, 0)

    def send_and_receive() -> None:
        request = dist.irecv(target, (rank - 1) % size)
        dist.send(source, (rank + 1) % size)
        request.wait()

    calls: dict[Kind, Callable[[], object]] = {
        Kind.ALLREDUCE: lambda: dist.all_reduce(target),
        Kind.REDUCE: reduce,
        Kind.REDUCE_SCATTER: lambda: dist.reduce_scatter_tensor(target, source),
        Kind.ALLGATHER: lambda: dist.all_gather_into_tensor(target, source),
        Kind.BROADCAST: lambda: dist.broadcast(target, 0),
        Kind.GATHER: lambda: dist.gather(source, parts, 0),
        Kind.SCATTER: lambda: dist.scatter(target, parts, 0),
        Kind.ALLTOALL: lambda: dist.all_to_all_single(target, source),
        Kind.BARRIER: dist.barrier,
        Kind.SENDRECV: send_and_receive,
    }
    return calls[kind]


def main(library: str, folder: str, name: str) -> None:
    rank, size = int(os.environ["ALLFOLD_RANK"]), int(os.environ["ALLFOLD_SIZE"])
    warnings.simplefilter("ignore", FutureWarning)  # later releases rename some of the calls
    torch.set_num_threads(1)
    store = dist.FileStore(f"{folder}/{name}.store", size)
    backend = "gloo" if name == "gloo" else "allfold"
    dist.init_process_group(backend, store=store, rank=rank, world_size=size)
    bound: list[Callable[[], object]] = []

    def prepare(kind: int, source: int, source_length: int, target: int, length: int) -> None:
        bound[:] = [bind(Kind(kind), tensor_at(source, source_length), tensor_at(target, length))]

    def call(_workload: int, _nonblocking: bool) -> None:
        bound[0]()

    contender = Contender(rank, size, 1, Prepare(prepare), Call(call), None)
    ctypes.CDLL(library).serve(ctypes.byref(contender), os.fsencode(folder), name.encode())
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
