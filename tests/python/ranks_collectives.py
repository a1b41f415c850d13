"""torch.distributed's calls. Every rank of a torchrun job runs this file."""

import os
import re
import threading
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from reference import tree, values
from torch.distributed import ReduceOp
from torch.multiprocessing.reductions import StorageWeakRef

import allfold.torch

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
RANK, SIZE = dist.get_rank(), dist.get_world_size()
LAST = SIZE - 1
DTYPES = [torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.int8, torch.uint8]
DTYPES += [torch.int16, torch.int32, torch.int64, torch.bool, torch.complex64, torch.complex128]


def everyones(shape, dtype=torch.float32, seed=0):
    kind = "complex64" if dtype.is_complex else "?" if dtype == torch.bool else "float32"
    return [torch.from_numpy(values(seed + rank, shape, kind)).to(dtype) for rank in range(SIZE)]


def total(tensors, op=torch.add):
    dtype = tensors[0].dtype
    is_narrow = dtype in (torch.float16, torch.bfloat16)
    return tree([each.float() if is_narrow else each for each in tensors], op).to(dtype)


def strided(tensor):
    """The same values, transposed and with gaps."""
    return (
        tensor.new_zeros((*tensor.shape[::-1], 2))[..., 0]
        .permute(*range(tensor.dim())[::-1])
        .copy_(tensor)
    )


@pytest.fixture(params=["blocking", "waited", "polled", "future", "barrier"])
def do(request):
    def call(function, *arguments, **options):
        work = function(*arguments, **options, async_op=request.param != "blocking")
        if request.param == "barrier":
            del work
            dist.barrier()
        elif isinstance(work, torch.Future) or request.param == "waited":
            work.wait()
        elif request.param == "future":
            work.get_future().wait()
        elif request.param == "polled":
            while not work.is_completed():
                time.sleep(0)

    return call


@pytest.fixture(params=[torch.clone, strided])
def copy(request):
    return request.param


@pytest.fixture(scope="module")
def gloo_group():
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    return dist.new_group(backend="gloo")


def equal(got, wanted):
    torch.testing.assert_close(got, wanted, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_type_and_operator(dtype):
    inputs = everyones((7, 33), dtype)
    ops = {ReduceOp.SUM: torch.add}
    if not dtype.is_complex:
        ops |= {
            ReduceOp.PRODUCT: torch.mul,
            ReduceOp.MIN: torch.minimum,
            ReduceOp.MAX: torch.maximum,
        }
    if not dtype.is_complex and not dtype.is_floating_point:
        ops |= {ReduceOp.BAND: torch.bitwise_and, ReduceOp.BOR: torch.bitwise_or}
        ops |= {ReduceOp.BXOR: torch.bitwise_xor}
    for op, function in ops.items():
        dist.all_reduce(x := inputs[RANK].clone(), op)
        equal(x, total(inputs, function))
    dist.broadcast(x := inputs[RANK].clone(), LAST)
    equal(x, inputs[LAST])


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64])
def test_integer_average_is_exact_where_the_sum_overflows(dtype):
    largest = torch.iinfo(dtype).max
    dist.all_reduce(x := torch.full((5,), largest - RANK, dtype=dtype), ReduceOp.AVG)
    assert x.tolist() == [sum(largest - rank for rank in range(SIZE)) // SIZE] * 5


def test_reductions(do, copy):
    inputs = everyones((2 * SIZE, 9000))
    premul = dist._make_nccl_premul_sum
    for op, wanted in [
        (ReduceOp.SUM, total(inputs)),
        (ReduceOp.AVG, total(inputs) / torch.tensor(float(SIZE)).expand_as(inputs[0])),
        (premul(0.3), total([each * 0.3 for each in inputs])),
        (premul(torch.tensor([RANK + 0.5])), total([x * (r + 0.5) for r, x in enumerate(inputs)])),
    ]:
        do(dist.all_reduce, x := copy(inputs[RANK]), op)
        equal(x, wanted)
        do(dist.reduce, x := copy(inputs[RANK]), LAST, op)
        equal(x, wanted if RANK == LAST else inputs[RANK])
        do(
            dist.reduce_scatter_tensor,
            out := copy(torch.zeros(2, 9000)),
            x := copy(inputs[RANK]),
            op,
        )
        equal(out, wanted.chunk(SIZE)[RANK])
        do(dist.reduce_scatter, out.zero_(), [copy(part) for part in x.chunk(SIZE)], op)
        equal(out, wanted.chunk(SIZE)[RANK])
        equal(x, inputs[RANK])


def test_moves(do, copy):
    inputs = everyones((SIZE, 5))
    do(dist.broadcast, x := copy(inputs[RANK]), 1)
    equal(x, inputs[1])
    do(dist.all_gather_into_tensor, out := copy(torch.zeros(SIZE * SIZE, 5)), copy(inputs[RANK]))
    equal(out, torch.cat(inputs))
    do(dist.all_to_all_single, out := copy(torch.zeros(SIZE, 5)), copy(inputs[RANK]))
    equal(out, torch.stack([each[RANK] for each in inputs]))

    uneven = [each[: (2, 0, 3)[rank % 3]] for rank, each in enumerate(inputs)]
    blanks = lambda like: [copy(torch.zeros_like(each)) for each in like]  # noqa: E731
    do(dist.all_gather, outs := blanks(uneven), copy(uneven[RANK]))
    equal(outs, uneven)
    do(dist.gather, copy(uneven[RANK]), outs := blanks(uneven) if RANK == 1 else None, 1)
    equal(outs, uneven if RANK == 1 else None)
    do(dist.scatter, x := blanks(uneven)[RANK], uneven if RANK == 1 else None, 1)
    equal(x, uneven[RANK])

    sent = [each + RANK for each in uneven]
    wanted = [uneven[RANK] + rank for rank in range(SIZE)]
    do(dist.all_to_all, outs := blanks(wanted), [copy(each) for each in sent])
    equal(outs, wanted)
    splits = [len(each) for each in sent]
    out = copy(torch.zeros_like(torch.cat(wanted)))
    do(
        dist.all_to_all_single,
        out,
        torch.cat(sent),
        [splits[RANK]] * SIZE if RANK else None,
        splits,
    )
    equal(out, torch.cat(wanted))
    do(dist.barrier)


@pytest.mark.parametrize("length", [3, 20000])
def test_coalesced_forms(do, copy, length):
    first, second = everyones((SIZE, length)), everyones((SIZE, 2, length), seed=50)
    do(dist.all_reduce_coalesced, tensors := [copy(first[RANK]), copy(second[RANK])])
    equal(tensors, [total(first), total(second)])
    outs = [[torch.zeros_like(a), torch.zeros_like(b)] for a, b in zip(first, second, strict=True)]
    do(dist.all_gather_coalesced, outs, [copy(first[RANK]), copy(second[RANK])])
    equal(outs, [list(pair) for pair in zip(first, second, strict=True)])

    outs = [torch.zeros(length), torch.zeros(2, length)]
    with dist._coalescing_manager(async_ops=True) as manager:
        dist.reduce_scatter_tensor(outs[0], first[RANK])
        dist.reduce_scatter_tensor(outs[1], second[RANK])
    manager.wait()
    equal(outs, [total(first)[RANK], total(second)[RANK]])
    wholes = [torch.zeros_like(first[0]), torch.zeros_like(second[0])]
    with dist._coalescing_manager():
        dist.all_gather_into_tensor(wholes[0], outs[0])
        dist.all_gather_into_tensor(wholes[1], outs[1])
    equal(wholes, [total(first), total(second)])


def test_the_groups_own_methods():
    group, inputs = dist.group.WORLD, everyones(4)
    group.allreduce(x := inputs[RANK].clone(), ReduceOp.MAX).wait()
    equal(x, total(inputs, torch.maximum))
    group.broadcast(x := inputs[RANK].clone(), root=1).wait()
    equal(x, inputs[1])
    group.allgather(outs := [torch.zeros(4) for _ in inputs], inputs[RANK]).wait()
    equal(outs, inputs)
    both = [inputs[RANK].clone(), inputs[RANK].clone()]
    equal(group.allreduce(both).get_future().wait(), [total(inputs) * 2] * 2)
    group.barrier().wait()
    assert group._get_backend(torch.device("cpu")).name() == dist.get_backend() == "allfold"
    assert allfold.torch.communicator().size == SIZE


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def test_staged_outputs_arrive_without_any_further_call():
    inputs = everyones((3, 4, 5))
    tensors = [strided(inputs[RANK]) for _ in range(6)]
    gathered = [strided(torch.zeros(3, 4, 5)) for _ in range(SIZE)]
    dist.all_reduce_coalesced(tensors[:2], async_op=True)
    dist.all_reduce(tensors[2], async_op=True)
    dist.group.WORLD.broadcast(tensors[3:5])
    dist.all_gather(gathered, inputs[RANK], async_op=True)
    dist.irecv(tensors[5], (RANK - 1) % SIZE)
    dist.isend(inputs[RANK], (RANK + 1) % SIZE)
    expected = [total(inputs)] * 3 + [inputs[0]] * 2 + [inputs[RANK - 1], *inputs]
    wait_until(lambda: all(map(torch.equal, tensors + gathered, expected)))


@pytest.mark.parametrize("replace", ["data", "set_"])
def test_started_call_keeps_replaced_storage_alive(replace, copy):
    x = copy(torch.full((9, 1000, 1000), RANK + 1.0))  # large enough for munmap on release
    storage = StorageWeakRef(x.untyped_storage())
    group = dist.new_group()
    if RANK == 0:
        work = dist.all_reduce(x, group=group, async_op=True)
        if replace == "data":
            x.data = torch.zeros(2)
        else:
            x.set_(torch.zeros(2))
        assert not storage.expired()
    dist.barrier()
    if RANK == 0:
        work.wait()
        assert x.tolist() == [0, 0]
        assert storage.expired() or x._base is not None
    else:
        dist.all_reduce(x, group=group)
        assert (x == SIZE * (SIZE + 1) / 2).all()


def test_version_counters_change_as_in_gloo(gloo_group):
    def count_increments(group):
        x, y, z = torch.ones(3), torch.ones(3), [torch.ones(3) for _ in range(SIZE)]
        dist.all_reduce(x, group=group)
        dist.broadcast(x, 0, group=group)
        dist.all_reduce_coalesced([y], group=group)
        dist.all_gather(z, x, group=group)
        return [tensor._version > 0 for tensor in (x, y, *z)]

    assert count_increments(None) == count_increments(gloo_group)


def test_multi_input_allgather_future_holds_one_list_for_each_input():
    inputs = [x for pair in zip(everyones(3), everyones(3, seed=9), strict=True) for x in pair]
    outputs = [[torch.zeros(3) for _ in inputs] for _ in range(2)]
    future = dist.group.WORLD.allgather(outputs, inputs[2 * RANK :][:2]).get_future()
    equal(future.wait(), [inputs, inputs])


def test_options_report_timeout_name_and_ranks():
    group = dist.new_group(list(range(SIZE)), timeout=timedelta(seconds=50))
    backend = group._get_backend(torch.device("cpu"))
    options = backend.options
    assert (options.backend, options._timeout) == ("allfold", timedelta(seconds=50))
    assert options.group_name == group.group_name
    assert options.global_ranks_in_group == list(range(SIZE))
    backend._set_default_timeout(timedelta(seconds=23))
    assert backend.options._timeout == timedelta(seconds=23)


def create_options(kind, **fields):
    options = getattr(torch._C._distributed_c10d, f"{kind}Options")()
    for name, value in fields.items():
        setattr(options, name, value)
    return options


def list_invalid_calls():
    """(method, arguments, expected message). Each is invalid on every rank."""
    x, wide, long, matrix = torch.ones(2), torch.ones(2).double(), torch.ones(3), torch.ones(1, 2)
    sparse, next_rank = x.to_sparse(), (RANK + 1) % SIZE

    def repeat(tensor, count=SIZE):
        return [tensor.clone() for _ in range(count)]

    calls = [
        ("allreduce", [[x, sparse]], "layout"),
        ("allreduce", [[sparse, long.to_sparse()]], "shape"),
        ("allreduce", [[sparse], create_options("Allreduce", reduceOp=ReduceOp.MAX)], "SUM or AVG"),
        ("allreduce_coalesced", [[x, wide]], "dtype"),
        ("broadcast", [[x], create_options("Broadcast", rootRank=SIZE)], "root is"),
        ("broadcast", [[x], create_options("Broadcast", rootTensor=1)], "rootTensor is 1"),
        ("reduce", [[x], create_options("Reduce", rootRank=-1)], "root is -1"),
        ("reduce", [[x], create_options("Reduce", rootTensor=1)], "rootTensor is 1"),
        ("reduce", [repeat(x, 2)], "list of one"),
        ("allgather", [[repeat(x)] * 2, [x]], "outputs has 2 entries"),
        ("allgather", [[repeat(x, SIZE + 1)], [x]], "entries"),
        ("allgather_coalesced", [[[x.clone()] for _ in range(SIZE + 1)], [x]], "entries"),
        ("send", [repeat(x, 2), next_rank, 0], "one tensor"),
        ("recv", [repeat(x, 2), next_rank, 0], "one tensor"),
    ]
    for other, message in [(wide, "dtype"), (long, "shape"), (matrix, "shape")]:
        calls += [
            ("allreduce", [[x, other]], message),
            ("broadcast", [[x, other]], message),
            ("allgather", [[repeat(other)], [x]], message),
            ("allgather", [[repeat(x, 2 * SIZE)] * 2, [x, other]], message),
            (
                "allgather_coalesced",
                [[[other], *([each] for each in repeat(x, LAST))], [x]],
                message,
            ),
        ]
    for lists, root, message in [
        ([repeat(x)], SIZE, "root is"),
        ([repeat(x)], next_rank, "must be empty"),
        ([], RANK, "has 0 entries"),
        ([repeat(x), []], RANK, "has 2 entries"),
        ([repeat(x, LAST)], RANK, "entries"),
        ([repeat(wide)], RANK, "dtype"),
        ([repeat(matrix)], RANK, "shape"),
    ]:
        calls += [
            ("gather", [lists, [x], create_options("Gather", rootRank=root)], message),
            ("scatter", [[x], lists, create_options("Scatter", rootRank=root)], message),
        ]
    return calls


def test_arguments_that_gloo_rejects_are_rejected_and_the_group_stays_usable(gloo_group):
    for method, arguments, message in list_invalid_calls():
        with pytest.raises((RuntimeError, ValueError)):
            getattr(gloo_group, method)(*arguments)
        with pytest.raises(allfold.ArgumentError, match=message):
            getattr(dist.group.WORLD, method)(*arguments)
        dist.all_reduce(x := torch.ones(1))
        assert x == SIZE
    for method, arguments in [
        ("allreduce", [[]]),
        ("allreduce_coalesced", [[]]),
        ("allreduce_coalesced", [[x, x.to_sparse()]]),
        ("allgather", [[], []]),
    ]:
        with pytest.raises(RuntimeError):
            getattr(dist.group.WORLD, method)(*arguments)


def test_the_profiler_sees_calls():
    with torch.profiler.profile(record_shapes=True) as profile:
        dist.all_reduce(torch.ones(2, 3))
    (event,) = [event for event in profile.events() if event.name == "allfold:all_reduce"]
    assert event.input_shapes == [[2, 3]]


def test_sparse_tensors_have_the_bits_of_dense_ones():
    masks = everyones((20, 1), torch.bool, seed=9)
    inputs = [
        x * mask * (r != 1)
        for r, (x, mask) in enumerate(zip(everyones((20, 3)), masks, strict=True))
    ]
    for sparse_dimensions in (1, 2):
        dist.all_reduce(x := inputs[RANK].to_sparse(sparse_dimensions))
        equal(x.to_dense(), total(inputs))


def test_objects():
    dist.all_gather_object(gathered := [None] * SIZE, {"rank": "é" * RANK})
    assert gathered == [{"rank": "é" * rank} for rank in range(SIZE)]
    dist.gather_object(RANK, gathered if RANK == 1 else None, 1)
    assert RANK != 1 or gathered == list(range(SIZE))
    dist.broadcast_object_list(objects := [RANK, None], LAST)
    assert objects == [LAST, None]
    dist.scatter_object_list(own := [None], [[rank] * rank for rank in range(SIZE)], 0)
    assert own == [[RANK] * RANK]
    if RANK == 0:
        dist.send_object_list(["hello"], 1)
    elif RANK == 1:
        assert dist.recv_object_list(own, 0) == 0 and own == ["hello"]


def test_messages(copy):
    inputs = everyones((100, 300))
    if RANK == 0:
        sources = set()
        for _ in range(LAST):
            sources.add(source := dist.recv(x := copy(inputs[0]), tag=5))
            equal(x, inputs[source])
        assert len(sources) == LAST
    else:
        dist.send(copy(inputs[RANK]), 0, tag=5)
    outs = [copy(inputs[RANK]) for _ in range(3)]
    sends = [dist.isend(inputs[RANK] + tag, (RANK + 1) % SIZE, tag=tag) for tag in range(3)]
    for tag in (2, 1, 0):
        receive = dist.irecv(outs[tag], (RANK - 1) % SIZE, tag=tag)
        while not receive.is_completed():
            time.sleep(0)
    equal(outs, [inputs[RANK - 1] + tag for tag in range(3)])
    ops = [dist.P2POp(dist.isend, inputs[RANK], (RANK - 1) % SIZE)]
    ops += [dist.P2POp(dist.irecv, outs[0], (RANK + 1) % SIZE)]
    for work in sends + dist.batch_isend_irecv(ops):
        work.wait()
    equal(outs[0], inputs[(RANK + 1) % SIZE])


def test_a_thread_sends_while_another_waits_in_a_collective():
    if RANK == 0:
        threading.Timer(0.2, dist.send, (torch.ones(1), 1)).start()
    elif RANK == 1:
        dist.recv(x := torch.zeros(1), 0)
        assert x == 1
    dist.barrier()


def test_a_callback_may_wait_for_a_call_of_its_own():
    def again(future):
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

    time.sleep(0.1 * RANK)
    assert dist.all_reduce(torch.ones(1), async_op=True).get_future().then(again).wait() == SIZE**2


def test_subgroups():
    group = dist.new_group([LAST, 0])
    if RANK in (0, LAST):
        dist.all_reduce(x := torch.tensor(RANK + 1), group=group)
        assert x == SIZE + 1
        dist.destroy_process_group(group)
    if torch.__version__ >= (2, 16):
        group = dist.split_group(split_ranks=[[0], list(range(1, SIZE))])
        dist.all_reduce(x := torch.ones(1), group=group)
        assert x == allfold.torch.communicator(group).size == (LAST if RANK else 1)


def test_a_call_that_nobody_waits_for_survives_destroying():
    group = dist.new_group()
    time.sleep(0.1 * RANK)
    dist.all_reduce(x := torch.ones(10**6), group=group, async_op=True)
    dist.destroy_process_group(group)
    assert (x == SIZE).all()


def test_destroy_with_unmatched_call_returns_and_a_late_peer_still_completes_it():
    """The other ranks call only after rank 0 has returned from destroy_process_group."""
    group, x = dist.new_group(), torch.ones(5)
    if RANK == 0:
        completed = dist.barrier(group, async_op=True)
        future = dist.all_reduce(x, group=group, async_op=True).get_future()
        dist.destroy_process_group(group)
    dist.barrier()
    if RANK == 0:
        future.wait()
        assert completed.wait()
    else:
        dist.barrier(group)
        dist.all_reduce(x, group=group)
    assert (x == SIZE).all()


@pytest.mark.parametrize(
    "method", ["new_group", "split_group"][: 1 + (torch.__version__ >= (2, 16))]
)
def test_errors_name_global_ranks_and_count_only_user_calls(method):
    ranks = [LAST - 1, LAST]
    group = (
        dist.new_group(ranks) if method == "new_group" else dist.split_group(split_ranks=[ranks])
    )
    if RANK == LAST:
        dist.destroy_process_group(group)
    elif RANK == LAST - 1:
        prefix = re.escape(f'group "{group.group_name}" of ranks {ranks}: allreduce (call 1): ')
        with pytest.raises(allfold.PeerError, match=rf"{prefix}rank {LAST} "):
            dist.all_reduce(torch.ones(1), group=group)
    dist.barrier()


def test_mixed_back_ends_work_or_are_refused_by_name():
    if torch.__version__ < (2, 16):
        with pytest.raises(allfold.UnsupportedError, match=r"need PyTorch 2.16"):
            dist.new_group(backend="cpu:allfold,cuda:gloo")
        return
    group = dist.new_group(backend="cpu:allfold,cuda:gloo")
    assert group._get_backend(torch.device("cuda")).name() == "gloo"
    dist.all_reduce(x := torch.tensor([1e8, 1.0, -1e8, 0.0][RANK]), group=group)
    assert x == 0 and allfold.torch.communicator(group).rank == RANK


def test_a_mismatch_is_named_in_a_future_too():
    group = dist.new_group()
    work = dist.all_reduce(torch.ones(3 + (RANK == LAST)), group=group, async_op=True)
    with pytest.raises(RuntimeError, match=r"count is 3 on rank . but 4 on rank"):
        work.get_future().wait()
    with pytest.raises(allfold.MismatchError):
        work.wait()
    assert not work.is_success()


def test_work_of_another_back_end_reports_success(gloo_group):
    (work := dist.barrier(gloo_group, async_op=True)).wait()
    assert work.is_success()


def test_timeouts():
    group = dist.new_group()
    work = dist.barrier(group, async_op=True) if RANK else None
    if work:
        with pytest.raises(TimeoutError, match=r"timed out after 0.1 s"):
            work.wait(timedelta(seconds=0.1))
        assert not work.is_success() and isinstance(work.exception(), TimeoutError)
    dist.barrier()
    (work := work or dist.barrier(group, async_op=True)).wait()
    assert work.is_success() and work.exception() is None
    if RANK:
        with pytest.raises(allfold.TimeoutError, match=r"waiting for rank.* 0"):
            group.monitored_barrier(timedelta(seconds=1))
    dist.barrier()

    group = dist.new_group(timeout=timedelta(seconds=3))
    if RANK:
        with pytest.raises(allfold.TimeoutError, match=r"after 3 s waiting for rank.* 0"):
            dist.all_reduce(torch.ones(1), group=group)
    dist.barrier()
