"""The Python package on CUDA arrays, which are this file's own, in the stand-in's memory."""

import contextlib
import ctypes
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from processes import SOURCE
from reference import on_threads, rms_norm, same, tree, values

import allfold

LIBRARY = ctypes.CDLL(str(next(Path(allfold.__file__).parent.glob("liballfold.so*"))))
POINTER = ctypes.pythonapi.PyCapsule_GetPointer
POINTER.restype, POINTER.argtypes = ctypes.c_void_p, [ctypes.py_object, ctypes.c_char_p]
CUDA = 2


class Stream(ctypes.Structure):
    _fields_ = (("device", ctypes.c_void_p), ("handle", ctypes.c_void_p))


class Tensor(ctypes.Structure):
    _fields_ = (
        ("versioned", ctypes.c_char * 32),
        ("data", ctypes.c_void_p),
        ("kind", ctypes.c_int32),
        ("number", ctypes.c_int32),
    )


class OnGpu:
    """A copy of `memory` on a device, of which it shows `view(memory)`."""

    kind = CUDA

    def __init__(self, memory, device=0, view=lambda x: x):
        self.memory, self.device, self.view = memory.copy(), device, view
        self.shape, self.dtype = view(memory).shape, memory.dtype
        self.stream, self.address = Stream(), ctypes.c_void_p()
        assert not LIBRARY.allfold_device_open(ctypes.byref(self.stream), b"cuda:%d" % device)
        assert not LIBRARY.allfold_device_alloc(
            ctypes.c_void_p(self.stream.device),
            ctypes.c_size_t(memory.nbytes),
            ctypes.byref(self.address),
        )
        self.move(self.address, self.memory.ctypes)

    def move(self, to, source):
        assert not LIBRARY.allfold_device_copy(
            self.stream, to, source, ctypes.c_size_t(self.memory.nbytes)
        )

    def read(self):
        self.move(self.memory.ctypes, self.address)
        return self.view(self.memory)

    def __dlpack__(self, **options):
        capsule = self.view(self.memory).__dlpack__(**options)
        tensor = Tensor.from_address(POINTER(capsule, b"dltensor_versioned"))
        tensor.data += self.address.value - self.memory.ctypes.data
        tensor.kind, tensor.number = self.kind, self.device
        return capsule

    def __array_namespace__(self):
        return self

    float32 = np.float32

    @staticmethod
    def empty(shape, dtype, device):
        return OnGpu(np.full(shape, 7, dtype), device)


class LikeTorch(OnGpu):
    def contiguous(self):
        return OnGpu(np.ascontiguousarray(self.read()), self.device)

    def copy_(self, other):
        self.read()[...] = other.read()
        self.move(self.address, self.memory.ctypes)


def test_the_fused_call_on_lists_over_several_devices():
    shape = (6, 40)

    @on_threads(2)
    def _(comm):
        xs = [OnGpu(values(3 * comm.rank + i, shape), (comm.rank + i) % 3) for i in range(3)]
        residual, weight = values(9, shape), values(10, 40)
        y = comm.allreduce(xs, residual=OnGpu(residual, comm.rank), weight=OnGpu(weight, comm.rank))
        h = tree([tree([values(3 * r + i, shape) for i in range(3)]) for r in range(2)]) + residual
        same([x.read() for x in xs], [h] * 3)
        same(y.read(), rms_norm(h, weight, 1e-6))
        assert y.device == comm.rank


def test_other_collectives_requests_and_strides():
    @on_threads(3)
    def _(comm):
        parts = [OnGpu(np.zeros(rank + 1, "i")) for rank in range(3)]
        comm.start.allgather(OnGpu(np.full(comm.rank + 1, comm.rank, "i")), parts).wait()
        assert [part.read().tolist() for part in parts] == [[0], [1, 1], [2, 2, 2]]
        for kind, view in [
            (OnGpu, lambda x: x[1, :, 1:4].T),
            (LikeTorch, lambda x: x[:, 1:4, ::2]),
        ]:
            x, wanted = kind(values(comm.rank, (3, 5, 7)), 0, view), values(comm.rank, (3, 5, 7))
            comm.start.allreduce(x).wait()
            view(wanted)[...] = tree([view(values(rank, (3, 5, 7))) for rank in range(3)])
            x.read()
            same(x.memory, wanted)


def test_staged_gpu_output_is_written_when_a_later_call_returns():
    def view(x):
        return x[:, 1:4, ::2]

    @on_threads(3)
    def _(comm):
        expected = values(comm.rank, (3, 5, 7))
        kept, dropped = (LikeTorch(expected.copy(), 0, view) for _ in range(2))
        request = comm.start.allreduce(kept)
        comm.start.allreduce(dropped)
        comm.barrier()
        view(expected)[...] = tree([view(values(rank, (3, 5, 7))) for rank in range(3)])
        for x in (kept, dropped):
            x.read()
            same(x.memory, expected)
        request.wait()


def test_stream_ordered_calls_take_device_and_host_arrays():
    @on_threads(2)
    def _(comm):
        on_device, on_host = OnGpu(values(comm.rank, 1001), comm.rank), values(comm.rank, 1001)
        for x in (on_device, on_host):
            comm.stream_ordered.allreduce(x)
        comm.synchronize()
        comm.check_status()
        same([on_device.read(), on_host], [values(0, 1001) + values(1, 1001)] * 2)
        comm.barrier()
        comm.abort()
        with pytest.raises(allfold.AbortedError):
            comm.check_status()


def test_accumulator_and_message_on_device():
    @on_threads(2)
    def _(comm):
        out = OnGpu(np.zeros(100, "f"))
        accumulator = allfold.Accumulator(out)
        inputs = [OnGpu(values(3 * comm.rank + i, 100)) for i in range(3)]
        for x in inputs:
            accumulator.add(x)
        comm.reduce(accumulator, 1, out=out)
        if comm.rank == 1:
            comm.send(out, 0)
        else:
            assert comm.receive(out).source == 1
        same(out.read(), tree([tree([values(3 * r + i, 100) for i in range(3)]) for r in range(2)]))


def test_cached_kernel_resources_survive_device_reset():
    text = "kernel k(x: f32[n]) -> f32 { return fold(+) i < n { x[i] }; }"
    module, x = allfold.compile(text, "cuda:2"), values(1, 5000)
    for _ in range(2):
        assert module.k(x) == allfold.compile(text).k(x)
        assert ctypes.CDLL("libcuda.so.1").cuDevicePrimaryCtxReset_v2(2) == 0


def test_apply():
    xs, out = [values(i, 1001) for i in range(8)], OnGpu(np.zeros(1001, "f"))
    allfold.apply([OnGpu(x) for x in xs], out=out)
    same(out.read(), tree(xs))


def test_cupy_outputs_are_created_on_the_input_device(monkeypatch):
    current_devices = [0]

    @contextlib.contextmanager
    def use_device(index):
        current_devices.append(index)
        yield
        current_devices.pop()

    class CupyArray:
        """Unlike OnGpu, it has no `__array_namespace__`."""

        def __init__(self, array):
            self.array, self.shape, self.dtype = array, array.shape, array.dtype
            self.__dlpack__ = array.__dlpack__

        device = property(lambda self: use_device(self.array.device))

    def create_array(shape, dtype):
        return CupyArray(OnGpu.empty(shape, dtype, current_devices[-1]))

    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(ndarray=CupyArray, empty=create_array))
    path, x, weight = SOURCE / "examples/kernels/softmax.fold", values(1, (5, 64)), values(2, 64)
    on_gpu = CupyArray(OnGpu(x, 2))
    y = allfold.compile_file(path, "cuda").softmax(on_gpu).array
    normed = allfold.apply(on_gpu, weight=CupyArray(OnGpu(weight, 2))).array
    assert y.device == normed.device == 2
    same(y.read(), allfold.compile_file(path).softmax(x))
    same(normed.read(), allfold.apply(x, weight=weight))


def test_what_does_not_fit_is_refused_by_name():
    comm, x = allfold.init_threads(1)[0], np.ones((3, 4, 5), "f")
    other = OnGpu(x)
    other.kind = 10
    for message, call in [
        ("x is on the CPU, but .* cuda:0", lambda: comm.allreduce(x, out=OnGpu(x))),
        ("residual is on cuda:1", lambda: comm.allreduce(OnGpu(x), residual=OnGpu(x, 1))),
        ("x is on cuda:0 .* the CPU", lambda: comm.allreduce([x, OnGpu(x)])),
        ("has strides", lambda: comm.allreduce(OnGpu(x, 0, lambda x: x[::2, ::3, ::2]))),
        ("DLPack device 10", lambda: comm.allreduce(other)),
    ]:
        with pytest.raises(allfold.Error, match=message):
            call()


@pytest.mark.parametrize("target", ["cuda", "auto"])
def test_kernels_run_where_their_arrays_are(target):
    path, x = SOURCE / "examples/kernels/softmax.fold", values(1, (5, 100))
    m, wanted = allfold.compile_file(path, target), allfold.compile_file(path).softmax(x)
    for device, view in [
        (0, lambda x: x),
        (2, lambda x: x),
        (1, lambda x: x.reshape(-1)[1:401].reshape(4, 100)),
    ]:
        y = m.softmax(OnGpu(x, device, view))
        assert y.device == device
        same(y.read(), allfold.compile_file(path).softmax(view(x)))
    same(m.softmax(x, y=OnGpu(x, 1)).read(), wanted)
    with pytest.raises(allfold.ArgumentError, match="x and y are on different devices"):
        m.softmax(OnGpu(x), y=OnGpu(x, 1))
    with pytest.raises(allfold.ArgumentError, match=r"x is on cuda:0, but .* compiled for the CPU"):
        allfold.compile_file(path).softmax(OnGpu(x))
