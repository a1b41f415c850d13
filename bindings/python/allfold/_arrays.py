"""New arrays of the caller's own kind. Neither NumPy nor PyTorch is needed until it is used."""

import functools
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

from ._types import ArgumentError

Array = Any
"""Anything with the buffer protocol or DLPack."""


def is_cupy_array(x: Array) -> bool:
    return isinstance(x, getattr(sys.modules.get("cupy"), "ndarray", ()))


def create_cupy_array(device: Any, shape: tuple[int, ...], dtype: Any) -> Array:
    """CuPy's arrays have no `__array_namespace__`, and its `empty` has no `device` parameter."""
    with device:
        return sys.modules["cupy"].empty(shape, dtype)


def empty_like(x: Array) -> Array:
    """Returns None for what is no array, which the call then refuses by name."""
    if isinstance(x, list | tuple):
        return empty_like(x[0]) if x else None
    if hasattr(x, "new_empty"):
        return x.new_empty(x.shape)
    if is_cupy_array(x):
        return create_cupy_array(x.device, x.shape, x.dtype)
    if hasattr(x, "__array_namespace__"):
        return x.__array_namespace__().empty(x.shape, dtype=x.dtype, device=x.device)
    return None


def dtype_name(name: str) -> str:
    """From Allfold's name of a type to the usual one."""
    stems = {"f": "float", "bf": "bfloat", "i": "int", "u": "uint", "bool": "bool"}
    stem = name.rstrip("0123456789")
    return stems[stem] + name.removeprefix(stem)


@functools.cache
def get_torch_dtype(name: str) -> Any:
    import torch

    return getattr(torch, dtype_name(name))


def empty_beside(x: Array, name: str, shape: tuple[int, ...]) -> Array:
    """On the GPU that `x` is on."""
    if hasattr(x, "new_empty"):
        return x.new_empty(shape, dtype=get_torch_dtype(name))
    if is_cupy_array(x):
        return create_cupy_array(x.device, shape, dtype_name(name))
    if not hasattr(x, "__array_namespace__"):
        raise ArgumentError(f"cannot make a {type(x).__name__}: pass each `out` array by name")
    library = x.__array_namespace__()
    return library.empty(shape, dtype=getattr(library, dtype_name(name)), device=x.device)


def copy_into(tensor: Array, dense: Array) -> None:
    import torch

    with torch.inference_mode():
        tensor.copy_(dense)


def copy_on_stream(tensor: Array, dense: Array, stream: int) -> None:
    import torch

    with torch.cuda.stream(torch.cuda.ExternalStream(stream, tensor.device)):
        copy_into(tensor, dense)


def record_current_stream(tensor: Array) -> None:
    """Keeps PyTorch from reusing the tensor's memory before that stream's work is done."""
    import torch

    tensor.record_stream(torch.cuda.current_stream(tensor.device))


def is_bfloat16_array(x: Array) -> bool:
    """For a NumPy array without a buffer format. Raises if its bytes cannot be moved."""
    if x.dtype.hasobject:
        raise ValueError(f"dtype {x.dtype} holds pointers, which are of no use to another rank")
    if not x.dtype.isnative:
        raise ValueError(f"dtype {x.dtype} is big-endian, and this machine is not")
    return bool(x.dtype.name == "bfloat16")


class MlDtypesArray:
    """The `kind` for `allocator` if an argument is a NumPy array of ml_dtypes' bfloat16."""


@functools.cache
def allocator(kind: type, name: str, axes: int) -> Callable[..., Array]:
    """Makes arrays of Allfold's type `name`, from their extents: tensors if `kind` is one, and else
    NumPy's."""
    dtype = dtype_name(name)
    if hasattr(kind, "new_empty") or (name == "bf16" and kind is not MlDtypesArray):
        import torch

        # Keywords, or a tuple of extents, would each take half as long again.
        make = torch.empty(0, dtype=getattr(torch, dtype), device="cpu").new_empty
        return functools.partial(make, *([] if axes else [()]))
    import numpy

    element = numpy.dtype(dtype)
    return lambda *shape: numpy.empty(shape, element)


def zeros(allocate: Callable[[int], memoryview], shape: int | Sequence[int], dtype: Any) -> Array:
    lengths = tuple(shape) if isinstance(shape, Sequence) else (shape,)
    if any(length < 0 for length in lengths):
        raise ArgumentError(f"the shape {lengths} has a negative length")
    count = math.prod(lengths)
    if type(dtype).__module__ == "torch":
        import torch

        memory = allocate(max(count, 1) * dtype.itemsize)  # frombuffer takes no empty buffer
        return torch.frombuffer(memory, dtype=dtype)[:count].view(lengths)
    import numpy

    dtype = numpy.dtype(dtype)
    return numpy.frombuffer(allocate(count * dtype.itemsize), dtype).reshape(lengths)
