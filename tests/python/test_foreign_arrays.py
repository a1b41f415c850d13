"""Arrays whose buffer protocol raises: those of ml_dtypes, CuPy and JAX."""

import mmap

import ml_dtypes
import numpy as np
import pytest
from reference import on_threads, same, tree, values

import allfold

BFLOAT16 = ml_dtypes.bfloat16


class FailingBuffer(mmap.mmap):
    """A closed mapping has the buffer protocol, which raises."""

    def __new__(cls):
        self = super().__new__(cls, -1, 1)
        self.close()
        return self


def test_failing_buffer_falls_back_to_dlpack():
    inputs = [values(rank, 50) for rank in range(3)]

    @on_threads(3)
    def _(comm):
        x, wrapper = inputs[comm.rank].copy(), FailingBuffer()
        with pytest.raises(allfold.ArgumentError, match=r"^x: .*closed"):
            comm.allreduce(wrapper)
        wrapper.__dlpack__ = x.__dlpack__
        comm.allreduce(wrapper)
        same(x, tree(inputs))


@pytest.mark.parametrize("index", [np.s_[...], np.s_[::-1, ::2]])
def test_ml_dtypes_bfloat16_sum_rounds_once(index):
    inputs = [values(rank, (5, 64)).astype(BFLOAT16) for rank in range(3)]
    expected = tree([x.astype("f") for x in inputs]).astype(BFLOAT16)[index]

    @on_threads(3)
    def _(comm):
        x = comm.zeros((5, 64), BFLOAT16)
        x[...] = inputs[comm.rank]
        comm.allreduce(x[index])
        same(x[index].view("u2"), expected.view("u2"))


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, "M8[s]"])
def test_other_extension_types_are_moved_but_not_reduced(dtype):
    expected = np.arange(8).astype(dtype)

    @on_threads(2)
    def _(comm):
        comm.allgather(expected[4 * comm.rank :][:4], out := np.zeros(8, dtype))
        assert out.tobytes() == expected.tobytes()
        with pytest.raises(allfold.ArgumentError, match="moved, but not reduced"):
            comm.allreduce(out)


def test_read_only_bfloat16_output_is_refused():
    with pytest.raises(allfold.ArgumentError, match="read-only"):
        allfold.init().allreduce(np.frombuffer(bytes(8), BFLOAT16))


def test_kernel_on_ml_dtypes_bfloat16_returns_the_same_type():
    source = """kernel reverse(x: bf16[n], out y: bf16[n]) {
        for i < n { y[i] = x[n - 1 - i]; }
    }"""
    x = values(0, 9).astype(BFLOAT16)
    y = allfold.compile(source, "interpreter").reverse(x)
    assert y.dtype == BFLOAT16 and y.tobytes() == x[::-1].tobytes()
