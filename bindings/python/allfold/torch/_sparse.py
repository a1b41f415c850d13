"""The sum of sparse tensors, with the bits of the dense one."""

import torch
from torch import Tensor

import allfold


def sparse_allreduce(comm: allfold.Communicator, tensors: list[Tensor], op: str) -> Tensor:
    """The ranks agree on the union of their indices, and reduce dense values over it. The length
    of that depends on the data, so this always blocks."""
    tensors = [tensor.coalesce() for tensor in tensors]
    first = tensors[0]
    indices = torch.cat([tensor.indices() for tensor in tensors], dim=1)
    shape = [first.sparse_dim(), *first.shape]
    headings = torch.empty(comm.size, 1 + len(shape), dtype=torch.int64)
    comm.allgather(torch.tensor([indices.shape[1], *shape]), headings)
    if (headings[:, 1:] != headings[0, 1:]).any():
        raise allfold.MismatchError(f"sparse dimensions and shapes differ: {headings[:, 1:]}")

    lengths = headings[:, 0].tolist()
    everyones = indices.new_empty(sum(lengths), len(indices))
    comm.allgather(indices.T, everyones, counts=[length * len(indices) for length in lengths])
    union, places = everyones.unique(dim=0, return_inverse=True)
    own = places[sum(lengths[: comm.rank]) :][: lengths[comm.rank]]
    values = [first.values().new_zeros(len(union), *first.values().shape[1:]) for _ in tensors]
    sources = zip(tensors, own.split([tensor._nnz() for tensor in tensors]), strict=True)
    for dense, (tensor, rows) in zip(values, sources, strict=True):
        dense[rows] = tensor.values()
    comm.allreduce(values, op, out=values[0])
    return torch.sparse_coo_tensor(
        union.T.contiguous(), values[0], first.shape, is_coalesced=True, check_invariants=False
    )
