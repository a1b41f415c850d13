"""PyTorch's collectives as Allfold's, under the names of PyTorch 2.13 and later."""

import contextlib
import math
import weakref
from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from operator import methodcaller as call
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._utils import _unflatten_dense_tensors
from torch.autograd import profiler
from torch.autograd.graph import increment_version

import allfold
from allfold._calls import Calls
from allfold._types import StagedOutput

from ._cuda import CudaWork
from ._joining import create_communicators
from ._sparse import sparse_allreduce
from ._validation import Validator, get_message_tensor
from ._work import NO_TIME, Completer, Work

Tensors = list[Tensor]
Step = Callable[[Any], Any]
"""Makes one call, on the communicator or on its `start`."""

OPS = {
    dist.ReduceOp.SUM.value: "sum",
    dist.ReduceOp.AVG.value: "avg",
    dist.ReduceOp.PRODUCT.value: "prod",
    dist.ReduceOp.MIN.value: "min",
    dist.ReduceOp.MAX.value: "max",
    dist.ReduceOp.BAND.value: "and",
    dist.ReduceOp.BOR.value: "or",
    dist.ReduceOp.BXOR.value: "xor",
}
SMALL_BYTES = 32 << 10  # coalesced tensors of this mean size cost less to copy than to call for
SHUTDOWN_TIMEOUT = timedelta(seconds=2)  # for collectives in flight, which then go on unattended

groups: weakref.WeakValueDictionary[str, "Operations"] = weakref.WeakValueDictionary()


def scaled(tensors: Tensors, opts: Any) -> tuple[Tensors, str]:
    """The inputs and the operator that a reduction amounts to."""
    op = opts.reduceOp
    if name := OPS.get(op.op.value):
        return tensors, name
    kind, factor = op.__getstate__()
    if kind != dist.ReduceOp.RedOpType.PREMUL_SUM:
        return tensors, kind.name  # which the call refuses
    return [(tensor.detach() * factor).to(tensor.dtype) for tensor in tensors], "sum"


def should_concatenate(tensors: Tensors) -> bool:
    total_bytes = sum(tensor.nbytes for tensor in tensors)
    return len(tensors) > 1 and total_bytes <= SMALL_BYTES * len(tensors)


def stage_output(stage: Tensor, destinations: Tensors) -> Any:
    """The call writes `stage`, and on success copies it to the other `destinations`."""
    copies = [(tensor, stage) for tensor in destinations if tensor is not stage]
    return StagedOutput(stage, copies) if copies else stage


def span(name: str, tensors: Tensors) -> Any:
    return torch._C._profiler._RecordFunctionFast(f"allfold:{name}", tensors)


def flatten(lists: list[Tensors]) -> Tensors:
    return [tensor for tensors in lists for tensor in tensors]


def close(comms: Iterable[allfold.Communicator], completer: Completer) -> None:
    for comm in comms:
        comm.close()
    completer.stop()


class Operations:
    def open(
        self,
        store: Any,
        rank: int,
        size: int,
        timeout: timedelta,
        name: str,
        global_ranks: list[int],
    ) -> None:
        """`global_ranks` is empty for the default group."""
        self.comm, self._mail = create_communicators(store, rank, size, timeout, name, global_ranks)
        self.blocking_calls: Any = Calls(self.comm._handle.run_for_torch)
        self._started_calls: Any = Calls(self.comm._handle.start_for_torch)
        self._message_calls: Any = Calls(self._mail._handle.start_for_torch)
        self._validator = Validator(self.comm)
        self._name, self._global_ranks = name, global_ranks
        self._timeout = timeout
        self._calls = 0
        self._last: allfold.Request[Any] | None = None
        self._cuda_streams: dict[torch.device, Any] = {}  # for asynchronous collectives
        self._completer = Completer()
        self._done = Work((), [])
        self._close = weakref.finalize(self, close, (self.comm, self._mail), self._completer)

    def getBackendName(self) -> str:
        return "allfold"

    def _get_sequence_number_for_group(self) -> int:
        return self._calls

    def _set_sequence_number_for_group(self) -> None:
        pass

    def set_timeout(self, timeout: timedelta) -> None:
        self._timeout = timeout
        for comm in (self.comm, self._mail):
            comm.set_timeout(timeout.total_seconds())

    _set_default_timeout = set_timeout

    @property
    def options(self) -> Any:
        options = torch._C._distributed_c10d.Backend.Options("allfold", self._timeout)
        options.group_name, options.global_ranks_in_group = self._name, self._global_ranks
        return options

    def abort(self) -> None:
        self.comm.abort()
        self._mail.abort()

    def shutdown(self) -> None:
        """Late peers may need the collectives that nobody here has waited for, but one that no
        peer ever calls must not block the caller."""
        pending, is_in_flight = Work([self._last] if self._last else [], []), False
        with contextlib.suppress(allfold.Error):
            is_in_flight = not pending.poll_until_completed(SHUTDOWN_TIMEOUT)
        if is_in_flight:
            self._mail.close()
            self._completer.submit(lambda: self._close_after(pending))
            return
        self._completer.stop()
        self._close()

    def _close_after(self, pending: Work) -> None:
        with contextlib.suppress(allfold.Error):
            pending.wait()
        self._close()

    def _issue(
        self,
        name: str,
        opts: Any,
        steps: Sequence[Step],
        outputs: Tensors,
        future_value: object = None,
        inputs: Sequence[Tensor] = (),
    ) -> Work:
        """`inputs` give the device if this rank has no outputs."""
        if name and profiler._is_profiler_enabled:
            with span(name, outputs):
                return self._issue("", opts, steps, outputs, future_value, inputs)
        self._calls += 1
        timeout = opts.timeout
        if opts.asyncOp:
            if (tensors := outputs or inputs) and tensors[0].is_cuda:
                return self._start_on_cuda(tensors[0].device, steps, outputs, timeout, future_value)
            requests = [step(self._started_calls) for step in steps]
            self._last = requests[-1] if requests else self._last
            return Work(requests, outputs, self._completer, timeout, future_value)
        has_own_timeout = timeout > NO_TIME and timeout != self._timeout
        if has_own_timeout:
            self.comm.set_timeout(timeout.total_seconds())
        try:
            for step in steps:
                step(self.blocking_calls)
        finally:
            if has_own_timeout:
                with contextlib.suppress(allfold.Error):  # the call's own error says it all
                    self.comm.set_timeout(self._timeout.total_seconds())
        return self._done

    def _start_on_cuda(
        self,
        device: torch.device,
        steps: Sequence[Step],
        outputs: Tensors,
        timeout: timedelta,
        future_value: object,
    ) -> Work:
        """A graph gets the collective on the capturing stream, before this returns."""
        stream = current_stream = torch.cuda.current_stream(device)
        requests = []
        if torch.cuda.is_current_stream_capturing():
            for step in steps:
                step(self.blocking_calls)
        else:
            if device not in self._cuda_streams:
                self._cuda_streams[device] = torch.cuda.Stream(device, priority=-1)
            stream = self._cuda_streams[device]
            stream.wait_stream(current_stream)
            with torch.cuda.stream(stream):
                requests = [step(self._started_calls) for step in steps]
            self._last = requests[-1] if requests else self._last
        return CudaWork(
            self.comm, stream, requests, outputs, self._completer, timeout, future_value
        )

    def _pair(self, outputs: Sequence[Any], inputs: Sequence[Any]) -> Iterable[tuple[Any, Any]]:
        if len(outputs) != len(inputs):
            self.comm.refuse(f"there are {len(inputs)} inputs, but {len(outputs)} outputs")
        return zip(outputs, inputs, strict=True)

    def _only(self, items: Sequence[Any], name: str) -> Any:
        if len(items) != 1:
            self.comm.refuse(f"{name} must be a list of one, not of {len(items)}")
        return items[0]

    # Reductions

    def allreduce(self, tensors: Tensors, opts: Any) -> Work:
        if len(tensors) != 1:
            self._validator.check_alike(tensors, "tensors")
        inputs, op = scaled(tensors, opts)
        if tensors[0].is_sparse:
            return self._allreduce_sparse(tensors, inputs, op)
        x, out = (inputs[0], tensors[0]) if len(tensors) == 1 else (inputs, tensors)
        return self._issue("all_reduce", opts, (lambda on: on.allreduce(x, op, out=out),), tensors)

    def _allreduce_sparse(self, tensors: Tensors, inputs: Tensors, op: str) -> Work:
        if op not in ("sum", "avg"):
            self.comm.refuse(f"a sparse tensor takes SUM or AVG, not {op}")
        self._calls += 1
        with torch.no_grad():
            total = sparse_allreduce(self.comm, inputs, op)
            for tensor in tensors:
                tensor.copy_(total)
        return Work((), tensors)

    def allreduce_coalesced(self, tensors: Tensors, opts: Any) -> Work:
        self._validator.check_coalescible(tensors)
        inputs, op = scaled(tensors, opts)
        increment_version(tensors)
        if should_concatenate(tensors):
            flat = torch.cat([tensor.detach().reshape(-1) for tensor in inputs])
            copies = list(zip(tensors, _unflatten_dense_tensors(flat, tensors), strict=True))
            steps = [call("allreduce", StagedOutput(flat, copies), op)]
        else:
            steps = [call("allreduce", x, op, out=out) for out, x in self._pair(tensors, inputs)]
        return self._issue("all_reduce", opts, steps, tensors)

    def reduce(self, tensors: Tensors, opts: Any) -> Work:
        out = self._only(tensors, "tensors")
        self._validator.check_root_tensor(opts.rootTensor, tensors)
        (x,), op = scaled(tensors, opts)
        return self._issue("reduce", opts, [call("reduce", x, opts.rootRank, op, out=out)], tensors)

    def reduce_scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Any) -> Work:
        steps = []
        for out, parts in self._pair(outputs, inputs):
            x, op = scaled(parts, opts)
            steps.append(call("reduce_scatter", x, out, op))
        return self._issue("reduce_scatter", opts, steps, outputs)

    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any) -> Work:
        return Operations.reduce_scatter_single_coalesced(self, [output], [input], opts)

    def reduce_scatter_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any) -> Work:
        inputs, op = scaled(inputs, opts)
        steps = [call("reduce_scatter", x, out, op) for out, x in self._pair(outputs, inputs)]
        return self._issue("reduce_scatter", opts, steps, outputs)

    # Moves

    def broadcast(self, tensors: Tensors, opts: Any) -> Work:
        self._validator.check_root_tensor(opts.rootTensor, tensors)
        x = tensors[opts.rootTensor]
        if len(tensors) > 1:
            self._validator.check_alike(tensors, "tensors")
            x = stage_output(x.contiguous(), tensors)
        return self._issue("broadcast", opts, [call("broadcast", x, opts.rootRank)], tensors)

    def _issue_list_allgather(
        self, opts: Any, steps: Sequence[Step], outputs: list[Tensors]
    ) -> Work:
        """As in Gloo, versions are incremented, and the future of several lists holds lists."""
        increment_version(tensors := flatten(outputs))
        return self._issue("all_gather", opts, steps, tensors, outputs if outputs[1:] else None)

    def allgather(self, outputs: list[Tensors], inputs: Tensors, opts: Any) -> Work:
        """With several inputs, each list of outputs gets all of every rank's."""
        self._validator.check_allgather(outputs, inputs)
        steps = [
            call("allgather", x, parts[i :: len(inputs)])
            for parts in outputs
            for i, x in enumerate(inputs)
        ]
        return self._issue_list_allgather(opts, steps, outputs)

    def allgather_coalesced(self, outputs: list[Tensors], inputs: Tensors, opts: Any) -> Work:
        """outputs[r][i] gets rank r's inputs[i]."""
        self._validator.check_allgather_coalesced(outputs, inputs)
        steps = [call("allgather", x, [each[i] for each in outputs]) for i, x in enumerate(inputs)]
        return self._issue_list_allgather(opts, steps, outputs)

    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any) -> Work:
        return self._issue("all_gather", opts, [call("allgather", input, output)], [output])

    def all_gather_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any) -> Work:
        steps = [call("allgather", x, out) for out, x in self._pair(outputs, inputs)]
        return self._issue("all_gather", opts, steps, outputs)

    def gather(self, outputs: list[Tensors], inputs: Tensors, opts: Any) -> Work:
        x = self._only(inputs, "inputs")
        parts = self._validator.get_root_list(outputs, "outputs", opts.rootRank, x)
        step = call("gather", x, parts, opts.rootRank, uneven=True)
        return self._issue("gather", opts, [step], parts, inputs=inputs)

    def gather_single(self, output: Tensor, input: Tensor, opts: Any) -> Work:
        return self._issue("gather", opts, [call("gather", input, output, opts.rootRank)], [output])

    def scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Any) -> Work:
        out = self._only(outputs, "outputs")
        parts = self._validator.get_root_list(inputs, "inputs", opts.rootRank, out)
        return self._issue(
            "scatter", opts, [call("scatter", parts, out, opts.rootRank, uneven=True)], outputs
        )

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any) -> Work:
        return self._issue("all_to_all", opts, [call("alltoall", inputs, outputs)], outputs)

    def _counts(self, tensor: Tensor, splits: Sequence[int]) -> list[int]:
        """Even parts get counts too, since another rank may have given its splits."""
        rows = len(tensor) if tensor.dim() else 1
        if not splits and rows % self.comm.size:
            self.comm.refuse(f"{rows} rows do not divide equally among {self.comm.size} ranks")
        row = math.prod(tensor.shape[1:])
        return [split * row for split in splits or [rows // self.comm.size] * self.comm.size]

    def all_to_all_single(
        self, output: Tensor, input: Tensor, out_splits: list[int], splits: list[int], opts: Any
    ) -> Work:
        counts, out_counts = self._counts(input, splits), self._counts(output, out_splits)
        step = call("alltoall", input, output, counts=counts, out_counts=out_counts)
        return self._issue("all_to_all", opts, [step], [output])

    def barrier(self, opts: Any) -> Work:
        """As in NCCL, a blocking barrier also completes the earlier collectives on the devices."""
        work = self._issue("barrier", opts, [call("barrier")], [])
        if not opts.asyncOp:
            self.comm.synchronize()
            for stream in self._cuda_streams.values():
                stream.synchronize()
        return work

    def monitored_barrier(self, opts: Any, wait_all_ranks: bool = False) -> None:
        """Every timeout names the ranks that are late, on all ranks."""
        opts.asyncOp = False
        opts.timeout = max(opts.timeout, timedelta(milliseconds=1))
        self._issue("barrier", opts, [call("barrier")], [])

    # Messages

    def send(self, tensors: Tensors, dstRank: int, tag: int) -> Work:
        with span("send", tensors):
            x = get_message_tensor(tensors)
            return Work([self._message_calls.send(x, dstRank, tag)], tensors)

    def recv(self, tensors: Tensors, srcRank: int | None, tag: int) -> Work:
        with span("recv", tensors):
            out = get_message_tensor(tensors)
            return Work([self._message_calls.receive(out, srcRank, tag)], tensors)

    def recv_anysource(self, tensors: Tensors, tag: int) -> Work:
        return Operations.recv(self, tensors, None, tag)


def group_name(group: Any) -> str:
    if isinstance(group, str):
        return group
    return str((dist.distributed_c10d._get_default_group() if group is None else group).group_name)


def find_group(name: str) -> Operations:
    if (group := groups.get(name)) is None:
        raise allfold.ArgumentError(f'the process group "{name}" has no allfold back end')
    return group
