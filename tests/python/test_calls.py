"""Every call gives the reference's bits, on arrays of any type and layout."""

import array
import gc
import sys
import weakref

import numpy as np
import pytest
from reference import OPS, on_threads, rms_norm, same, tree, values

import allfold

GUARD = 77
LAYOUTS = {
    "dense": lambda shape, dtype: (b := np.full(shape, GUARD, dtype), b),
    "rows": lambda shape, dtype: (
        b := np.full((*shape[:-1], 200), GUARD, dtype),
        b[..., 3 : 3 + shape[-1]],
    ),
    "steps": lambda shape, dtype: (b := np.full((*shape, 3), GUARD, dtype), b[..., 1]),
    "transposed": lambda shape, dtype: (b := np.full(shape[::-1], GUARD, dtype), b.T),
    "reversed": lambda shape, dtype: (b := np.full(shape, GUARD, dtype), b[::-1, ..., ::-1]),
    "packed": lambda shape, dtype: (
        b := np.full(shape, GUARD, [("a", "u1"), ("b", dtype)]),
        b["b"],
    ),
}


class OnlyDLPack:
    def __init__(self, inner):
        self.__dlpack__ = inner.__dlpack__


def laid_out(layout, content):
    """Returns a view with the content, and a check that nothing around it has changed."""
    base, view = LAYOUTS[layout](content.shape, content.dtype)
    view[...] = content

    def check_gaps():
        view[...] = GUARD
        assert (base == np.full(1, GUARD, base.dtype)).all()

    return view, check_gaps


@pytest.mark.parametrize("dtype", [*"dfebhilqBHILQ?", "complex64", "complex128"])
def test_every_type_and_operator(dtype):
    kind = np.dtype(dtype).kind
    ops = ["sum"] if kind == "c" else list(OPS)[: 4 if kind == "f" else 7]
    wide = np.float32 if dtype == "e" else dtype

    @on_threads(7)
    def _(comm):
        inputs = [values(rank, 301, dtype) for rank in range(7)]
        for op in ops:
            x = inputs[comm.rank].copy()
            assert comm.allreduce(x if op == "min" else OnlyDLPack(x), op.upper()) is None
            with np.errstate(over="ignore"):
                same(x, tree([each.astype(wide) for each in inputs], OPS[op]).astype(dtype))


@pytest.mark.parametrize("started", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize("shape", [(4, 100), (2, 3, 5), (900, 70)])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_collective_on_every_layout(layout, shape, dtype, started):
    size, root = 3, 1
    whole = (size * shape[0], *shape[1:])
    small = [values(rank, shape, dtype) for rank in range(size)]
    large = [values(10 + rank, whole, dtype) for rank in range(size)]
    parts = [np.split(each, size) for each in large]

    @on_threads(size)
    def _(comm):
        me = comm.rank

        def check(name, given, wanted, **options):
            x, check_x = laid_out(layout if me else "dense", given)
            out, check_out = laid_out(layout, np.zeros_like(given if wanted is None else wanted))
            result = getattr(comm.start if started else comm, name)(x, out=out, **options)
            assert (result.wait() if started else result) is None
            same(x, given)
            same(out, np.zeros_like(given) if wanted is None else wanted)
            check_x()
            check_out()

        check("allreduce", small[me], tree(small))
        check("reduce", small[me], tree(small) if me == root else None, root=root)
        check("reduce_scatter", large[me], tree([each[me] for each in parts]))
        check("allgather", small[me], np.concatenate(small))
        check("gather", small[me], np.concatenate(small) if me == root else None, root=root)
        check("scatter", large[me], parts[root][me], root=root)
        check("alltoall", large[me], np.concatenate([each[me] for each in parts]))

        x, check_x = laid_out(layout, large[me])
        comm.alltoall(x)
        same(x, np.concatenate([each[me] for each in parts]))
        comm.broadcast(x, root)
        same(x, np.concatenate([each[root] for each in parts]))
        x[...] = large[me]
        comm.allreduce(x)
        same(x, tree(large))
        sending = comm.start.send(laid_out(layout, large[me])[0], (me + 1) % size, tag=me)
        assert comm.receive(x) == ((me - 1) % size, (me - 1) % size, x.size)
        same(x, large[me - 1])
        sending.wait()
        check_x()


@pytest.mark.parametrize("scale", [1, 30001])
@pytest.mark.parametrize("as_list", [False, True])
def test_uneven_parts(as_list, scale):
    counts = [2 * scale, 0, 5 * scale]
    inputs = [values(rank, sum(counts)) for rank in range(3)]
    parts = [np.split(each, np.cumsum(counts)[:-1]) for each in inputs]
    joined = np.concatenate([parts[rank][rank] for rank in range(3)])

    def parted(pieces):
        """The argument, its counts, and a way to read it."""
        if not as_list:
            return (flat := np.concatenate(pieces)), [len(p) for p in pieces], lambda: flat
        apart = [p.copy() for p in pieces[::-1]][::-1]
        return apart, None, lambda: np.concatenate(apart)

    @on_threads(3)
    def _(comm):
        me = comm.rank
        own = parts[me][me]
        x, x_counts, _ = parted(parts[me])
        comm.reduce_scatter(x, out := np.empty_like(own), counts=x_counts)
        same(out, tree([each[me] for each in parts]))
        comm.scatter(x if me == 2 else None, out, 2, counts=x_counts, uneven=True)
        same(out, parts[2][me])
        for gather in (
            comm.allgather,
            lambda *a, **k: comm.gather(*a, root=me * 0, uneven=True, **k),
        ):
            out, out_counts, read = parted([np.zeros(count, "f") for count in counts])
            gather(own, out, counts=out_counts)
            assert (read() == joined).all() == (me == 0 or gather == comm.allgather)
        out, out_counts, read = parted([np.zeros(counts[me], "f")] * 3)
        comm.alltoall(x, out, counts=x_counts, out_counts=out_counts)
        same(read(), np.concatenate([each[me] for each in parts]))


def test_an_input_may_lie_between_the_parts_of_the_output():
    @on_threads(2)
    def _(comm):
        memory = np.full((3, 50000), comm.rank)
        comm.allgather(memory[1], [memory[2], memory[0]])
        assert memory[:, -1].tolist() == [1, comm.rank, 0]
        with pytest.raises(allfold.ArgumentError, match="in and out overlap"):
            comm.allgather(memory.reshape(-1)[1:50001], [memory[2], memory[0]])


@pytest.mark.parametrize("size", [1, 2, 4, 8])
def test_eight_inputs_give_the_same_bits_on_any_ranks(size):
    inputs = [values(i, 1000) for i in range(8)]

    @on_threads(size)
    def _(comm):
        own = [each.copy() for each in inputs[comm.rank * 8 // size :][: 8 // size]]
        accumulator = allfold.Accumulator(own[0])
        accumulator.add(own[0])
        accumulator.reset()
        for each in own:
            accumulator.add(each[::-1].copy()[::-1])
        comm.allreduce(accumulator, out=(out := np.empty(1000, "f")))
        comm.allreduce(own, "avg", out=(narrow := np.empty(1000, "e")))
        comm.allreduce(own)
        for each in [*own, out]:
            same(each, tree(inputs))
        same(narrow, (tree(inputs) / np.float32(8)).astype("e"))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("residual_shape", [(2, 3, 96), (96,)])
def test_the_epilogue(layout, residual_shape):
    inputs = [values(rank, (2, 3, 96)) for rank in range(3)]
    residual, weight = values(8, residual_shape), values(9, 96)
    h = tree(inputs) + residual

    @on_threads(3)
    def _(comm):
        x, check_gaps = laid_out(layout, inputs[comm.rank])
        given = laid_out(layout if residual.ndim > 1 else "steps", residual)[0]
        y = comm.allreduce(x, residual=given, weight=laid_out("steps", weight)[0], eps=1e-5)
        same(x, h)
        same(y, rms_norm(h, weight, 1e-5))
        assert y.shape == x.shape
        normed, check_normed = laid_out(layout, np.zeros_like(h))
        x[...] = inputs[comm.rank]
        request = comm.start.allreduce(
            x, "sum", given, weight, normed=normed, equal_on_all_ranks=True
        )
        assert request.wait() is normed
        same(normed, rms_norm(h, weight, 1e-6))
        check_gaps()
        check_normed()

    y = allfold.apply(inputs, residual=residual, weight=weight, out=(out := np.empty_like(h)))
    same(out, h)
    same(y, rms_norm(h, weight, 1e-6))


def test_other_exporters_and_types_that_are_only_moved():
    @on_threads(2)
    def _(comm):
        numbers, text, scalar = array.array("d", [1, 2]), bytearray(5), np.array(comm.rank + 1)
        records = np.array([("Olé", comm.rank)], [("NOTE", "U3"), ("n", ">i2")])
        comm.allreduce(numbers)
        comm.allreduce(scalar)
        comm.allreduce(np.empty((0, 3)))
        comm.broadcast(b"hello" if comm.rank == 0 else text)
        comm.allgather(records, both := np.empty(2, records.dtype))
        comm.allgather(np.broadcast_to(scalar, 2), spread := np.empty(4, int))
        assert (list(numbers), scalar, spread.tolist()) == ([2, 4], 3, [3] * 4)
        assert both.tolist() == [("Olé", 0), ("Olé", 1)]
        assert comm.rank == 0 or text == b"hello"


READ_ONLY = np.frombuffer(bytes(16), "f")
X = np.zeros(4, "f")
REFUSED = [
    ("x is read-only", lambda c: c.allreduce(READ_ONLY)),
    ("x is read-only", lambda c: c.allreduce(OnlyDLPack(READ_ONLY))),
    ("out is read-only", lambda c: c.allreduce(X, out=READ_ONLY)),
    ("stride of 0", lambda c: c.allreduce(np.lib.stride_tricks.as_strided(X, (3,), (0,)))),
    ("neither the buffer protocol nor DLPack", lambda c: c.allreduce([1.0, 2.0])),
    ("neither the buffer protocol nor DLPack", lambda c: c.allreduce(3.0, weight=X)),
    ("x is None", lambda c: c.allreduce(None)),
    ("list of 0 arrays", lambda c: c.allreduce([])),
    ("big-endian", lambda c: c.allreduce(np.zeros(2, ">f4"))),
    ("Python objects", lambda c: c.broadcast(np.zeros(2, object))),
    ("moved, but not reduced", lambda c: c.allreduce(np.zeros(2, np.clongdouble))),
    ("moved, but not reduced", lambda c: c.allreduce(np.zeros(2, "datetime64[s]"))),
    ("x: .*big-endian", lambda c: c.broadcast(np.zeros(2, ">M8[s]"))),
    ("x: .*holds pointers", lambda c: c.broadcast(np.zeros(2, np.dtypes.StringDType()))),
    ("complex, so op must be", lambda c: c.allreduce(np.zeros(2, complex), "max")),
    ("op is 'add'", lambda c: c.allreduce(X, "add")),
    ("op is None", lambda c: c.allreduce(X, None)),
    ("xor", lambda c: c.allreduce(X, "xor")),
    ("root is 2", lambda c: c.gather(X, None, 2)),
    ("root: .*integer", lambda c: c.broadcast(X, "0")),
    ("out of range", lambda c: c.broadcast(X, 2**32)),
    ("out has 7 elements, but this call needs 8", lambda c: c.allgather(X, np.zeros(7, "f"))),
    ("x has 5 elements, but this call needs 4", lambda c: c.alltoall(np.zeros(5))),
    ("x holds f32, but out holds i32", lambda c: c.allgather(X, np.zeros(8, "i"))),
    ("only narrow", lambda c: c.allreduce(X, out=np.zeros(4))),
    ("has 3 elements, but this call needs 4", lambda c: c.allreduce([X, X[:3].copy()])),
    ("3 counts, but 2 ranks", lambda c: c.allgather(X, np.zeros(8, "f"), counts=[4, 4, 0])),
    (r"counts\[1\] is -1", lambda c: c.allgather(X, np.zeros(8, "f"), counts=[4, -1])),
    ("one array for each of the 2", lambda c: c.allgather(X, [X.copy()])),
    ("must be one array", lambda c: c.broadcast([X, X])),
    ("weight has 3 elements", lambda c: c.allreduce(X, weight=X[:3].copy())),
    ("weight holds f64", lambda c: c.allreduce(X, weight=np.zeros(4))),
    ("rows of residual have 2", lambda c: c.allreduce(np.zeros((2, 3)), residual=np.zeros((3, 2)))),
    ("eps: ", lambda c: c.allreduce(X, weight=X.copy(), eps="small")),
    ("`out` of its own", lambda c: c.allreduce(allfold.Accumulator(X))),
    ("cannot allocate -1", lambda c: c.alloc(-1)),
    ("peer is 5", lambda c: c.send(X, 5)),
    ("timeout is 0", lambda c: c.set_timeout(0)),
]


def test_bad_arguments_are_refused_by_name_and_the_communicator_lives():
    @on_threads(2)
    def _(comm):
        for message, call in REFUSED:
            with pytest.raises(allfold.ArgumentError, match=message):
                call(comm)
            comm.allreduce(x := np.ones(1))
            assert x == 2


def test_one_ranks_bad_argument_reaches_the_others():
    @on_threads(2)
    def _(comm):
        if comm.rank == 1:
            with pytest.raises(ValueError, match="x is read-only"):
                comm.allreduce(READ_ONLY)
        with pytest.raises(allfold.MismatchError, match="rank 1 passed a bad argument: x is read-"):
            comm.allreduce(np.zeros(4, "f"))


def test_calls_keep_no_reference():
    comm = allfold.init()
    x, weight = np.zeros((2, 4), "f"), np.zeros(4, "f")
    before = sys.getrefcount(x), sys.getrefcount(weight)
    comm.allreduce([x, x.copy()], weight=weight)
    comm.start.allreduce(OnlyDLPack(x), residual=weight).wait()
    with pytest.raises(allfold.ArgumentError):
        comm.allreduce([x, weight])
    assert (sys.getrefcount(x), sys.getrefcount(weight)) == before


def test_a_dropped_request_keeps_its_array_until_it_has_ended():
    first, second = allfold.init_threads(2)
    x = np.ones(100000)
    alive = weakref.ref(x)
    first.start.allreduce(x)
    del x
    gc.collect()
    assert alive() is not None
    second.allreduce(y := np.ones(100000))
    assert (y == 2).all()
    for request in [first.start.barrier(), second.start.barrier()] * 2:
        request.wait()
    first.start.barrier()
    assert alive() is None


def test_staged_outputs_are_written_when_a_later_call_returns():
    inputs = [values(rank, (3, 4, 10)) for rank in range(2)]

    @on_threads(2)
    def _(comm):
        kept, dropped = inputs[comm.rank].copy(), inputs[comm.rank].copy()
        request = comm.start.allreduce(kept[::-1, :3, ::2])
        comm.start.allreduce([dropped[::-1, :3, ::2]])
        comm.barrier()
        for x in (kept, dropped):
            same(x[:, :3, ::2], tree(inputs)[:, :3, ::2])
        kept[...] = 0
        comm.close()
        request.wait()
        assert not kept.any()


def test_requests():
    first, second = allfold.init_threads(2)
    outs = [np.zeros(3), np.zeros(3)]
    requests = [first.start.receive(out, tag=tag) for tag, out in enumerate(outs)]
    assert not requests[1].test()
    second.send(np.ones(2), 0, tag=1)
    assert allfold.wait_any(requests) == 1 and requests[1].test()
    assert requests[1].wait() == requests[1].wait() == allfold.Receipt(1, 1, 2)
    assert outs[1].tolist() == [1, 1, 0]
    accumulator = allfold.Accumulator(outs[0])
    first.start.allreduce(accumulator, out=outs[1])
    with pytest.raises(allfold.ArgumentError, match="in a call that has not ended"):
        accumulator.add(outs[0])
    first.close()
    for call in (requests[0].wait, first.barrier):
        with pytest.raises(allfold.ArgumentError, match="closed"):
            call()


def test_splitting():
    @on_threads(5)
    def _(comm):
        part = comm.split(comm.rank % 2 if comm.rank else None, key=-comm.rank)
        assert (part is None) == (comm.rank == 0)
        if part:
            part.set_threads(2)
            part.duplicate().allgather(np.array(comm.rank), members := np.empty(2, int))
            assert members.tolist() == ([3, 1] if comm.rank % 2 else [4, 2])
