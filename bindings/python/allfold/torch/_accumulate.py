"""Replaces DistributedDataParallel's reducer with one that sums micro-batches in the tree's order.

A step is the run of backward passes since the gradients were last cleared. After a pass, `.grad`
holds either the step's mean over all ranks, or a PendingGradient that computes it on first use. So
no training loop can read a partial sum."""

import enum
import threading
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor
from torch.autograd.graph import get_gradient_edge
from torch.nn.parallel.distributed import _find_tensors

import allfold

from ._backward import call_after_backward, is_in_backward, is_loss_scaled_by_framework
from ._gradients import GradientSum, create_buckets


class State(enum.Enum):
    REDUCED = enum.auto()  # `.grad` was set to the mean, or no pass has run
    PENDING = enum.auto()  # `.grad` was set to a PendingGradient
    IN_PASS = enum.auto()
    FAILED = enum.auto()  # an exception ended a pass or a reduction


def has_nonzero(tensor: Tensor | None) -> bool:
    """Most gradients are decided by their first element, without a scan."""
    if tensor is None or not tensor.numel():
        return False
    return bool(tensor[(0,) * tensor.dim()] or tensor.count_nonzero())


class Snapshot(NamedTuple):
    """What a reduction left in one `.grad`. The value tells of writes through `.data`."""

    reference: Callable[[], Tensor | None] | None
    version: int
    was_nonzero: bool

    @staticmethod
    def capture(gradient: Tensor | None) -> "Snapshot":
        if gradient is None:
            return Snapshot(None, 0, False)
        return Snapshot(weakref.ref(gradient), gradient._version, has_nonzero(gradient))

    def is_changed(self, gradient: Tensor | None) -> bool:
        if self.reference is None or gradient is None:
            return self.reference is not None or gradient is not None
        version: int = gradient._version
        return gradient is not self.reference() or version != self.version


def bind_weakly(method: Callable[..., Any], *leading: object) -> Callable[..., Any]:
    """As functools.partial. Parameters outlive the wrapper, so their hooks must not own it."""
    reference = weakref.WeakMethod(method)

    def call(*arguments: object) -> Any:
        if (bound := reference()) is None:
            raise allfold.ArgumentError("the model of accumulate_gradients was deleted in mid-step")
        return bound(*leading, *arguments)

    return call


class Accumulation:
    def __init__(self, model: Any, micro_batches: int, loss_is_scaled: bool | None) -> None:
        self._group, self._micro_batches = model.process_group, micro_batches
        self._loss_is_scaled = loss_is_scaled
        self._may_overlap = not model.static_graph  # which allows two gradients in one pass
        parameters = [each for each in model._module_parameters if each.requires_grad]
        self._buckets = create_buckets(
            parameters, model.bucket_bytes_cap, bind_weakly(self._resolve_gradient)
        )
        self._sums = [each for bucket in self._buckets for each in bucket.sums]
        self._state = State.REDUCED
        self._snapshots = [Snapshot.capture(None)] * len(self._sums)
        self.forward_count = 0  # forward passes of the wrapper that still await a backward pass
        self._forward_thread_id = threading.get_ident()
        self.is_synchronized = True  # the last of those passes ran outside no_sync()

        # The step:
        self._pass_count = 0
        self._is_unfinished = self._is_scaled = self._has_used_no_sync = False
        self._initial_gradients: dict[GradientSum, Tensor] = {}

        # The pass:
        self._graph_tasks: set[int] = set()
        self._will_reduce = False
        self._works: list[Any] = []  # of the buckets that have been started
        self._ready_count = self._started_count = 0  # of leading sums: with a gradient; started

        self._nodes = [get_gradient_edge(each.parameter).node for each in self._sums]
        for index, node in enumerate(self._nodes):
            handle = node.register_prehook(bind_weakly(self._prepare_gradient, index))
            weakref.finalize(self, handle.remove)

    # Steps

    def _start_step(self, initial_gradients: dict[GradientSum, Tensor]) -> None:
        """As in autograd, the step's result is added to gradients that were not cleared."""
        self._initial_gradients = initial_gradients
        self._pass_count, self._has_used_no_sync = 0, False
        self._is_unfinished = True
        for each in self._sums:
            each.reset()

    def _find_nonzero_gradients(self) -> dict[GradientSum, Tensor]:
        gradients = {each: each.parameter.grad for each in self._sums}
        return {each: gradient for each, gradient in gradients.items() if has_nonzero(gradient)}

    def _create_step_error(self, cause: str) -> allfold.ArgumentError:
        return allfold.ArgumentError(
            f"accumulate_gradients has micro_batches={self._micro_batches}, and after "
            f"{self._pass_count} backward passes {cause}: call zero_grad() on the whole model "
            "between steps, and leave the gradients unchanged within a step"
        )

    def _select_step_after_pending(self) -> None:
        replaced = [not each.is_pending() for each in self._sums]
        if all(replaced):
            self._start_step(self._find_nonzero_gradients())
        elif any(replaced):
            raise self._create_step_error("only some gradients were cleared or replaced")

    def _select_step_after_reduction(self) -> None:
        nonzero = self._find_nonzero_gradients()
        is_cleared = is_changed = False
        for each, snapshot in zip(self._sums, self._snapshots, strict=True):
            is_changed |= (changed := snapshot.is_changed(each.parameter.grad))
            is_cleared |= each not in nonzero and (changed or snapshot.was_nonzero)
        if self._is_unfinished and not is_cleared and not is_changed:
            return
        # Adding to an earlier mean would weight the micro-batches unequally.
        if nonzero and not self._is_scaled:
            if self._is_unfinished:
                raise self._create_step_error("gradients were modified, but not all cleared")
            if self._pass_count > 1 and not is_cleared:
                raise self._create_step_error("no gradient was cleared")
        self._start_step(nonzero)

    def _select_step(self) -> None:
        """Continues the step, or starts a new one, by what the loop has done to `.grad`."""
        if self._state is State.PENDING:
            self._select_step_after_pending()
        elif self._state is State.REDUCED:
            self._select_step_after_reduction()
        elif any(each.is_pending() for each in self._sums) or self._find_nonzero_gradients():
            raise self._create_step_error("one failed, and its gradients were not cleared")
        else:
            self._start_step({})

    # Passes

    def notify_forward(self) -> None:
        if self._state is State.IN_PASS and not is_in_backward():
            self._state = State.FAILED
        self.forward_count += 1
        self._forward_thread_id = threading.get_ident()
        self.is_synchronized = False

    def notify_backward(self) -> None:
        """Runs before autograd writes any `.grad`. Between steps, a pass that bypasses the wrapper
        stays local, as it does in DistributedDataParallel."""
        if self._state is not State.IN_PASS:
            if not self.forward_count and not self._is_unfinished:
                return
            self._start_pass()
        if (graph_task := torch._C._current_graph_task_id()) not in self._graph_tasks:
            self._graph_tasks.add(graph_task)
            call_after_backward(self._end_pass)

    def _start_pass(self) -> None:
        self._select_step()
        self._state = State.IN_PASS
        self._graph_tasks.clear()
        self._wait_for_buckets()
        self.forward_count = max(self.forward_count - 1, 0)
        for each in self._sums:
            if not each.is_pending():
                each.parameter.grad = each.placeholder
        is_scaled = self._loss_is_scaled
        if is_scaled is None:
            is_scaled = is_loss_scaled_by_framework(self._forward_thread_id)
        self._is_scaled = is_scaled
        self._has_used_no_sync |= not self.is_synchronized
        is_last = self._has_used_no_sync or self._pass_count + 1 >= self._micro_batches
        self._will_reduce = self.is_synchronized and is_last
        self._ready_count = self._started_count = 0

    def _prepare_gradient(self, index: int, _gradients: object) -> None:
        """Runs just before autograd adds to `.grad` of the parameter at `index`."""
        self.notify_backward()
        if self._state is State.IN_PASS and self._will_reduce and self._may_overlap:
            self._start_ready_buckets()
            if index < self._started_count:
                raise allfold.UnsupportedError(
                    "a parameter got two gradients in one backward pass: use "
                    "checkpoint(use_reentrant=False), or static_graph=True"
                )
        if (gradient_sum := self._sums[index]).is_pending():
            gradient_sum.parameter.grad = None

    def _start_ready_buckets(self) -> None:
        """Overlaps all-reduces with the rest of the pass. All ranks start buckets in one order."""
        sums = self._sums
        while self._ready_count < len(sums) and not sums[self._ready_count].is_pending():
            self._ready_count += 1
        for bucket in self._buckets[len(self._works) :]:
            if self._started_count + len(bucket.sums) > self._ready_count:
                break
            for each in bucket.sums:
                each.take_gradient(self._pass_count)
            self._works.append(bucket.start_allreduce(self._group))
            self._started_count += len(bucket.sums)

    def _end_pass(self) -> None:
        if self._state is not State.IN_PASS:  # each nested pass has asked for this call
            return
        self._state = State.FAILED
        for each in self._sums:
            each.take_gradient(self._pass_count)
        self._pass_count += 1
        if self._will_reduce:
            self._reduce_gradients(None)
            self._is_unfinished = self._pass_count < self._micro_batches
        else:
            self._state = State.PENDING

    # Reduction

    def _wait_for_buckets(self) -> None:
        works, self._works = self._works, []
        for work in works:
            work.wait()

    def _reduce_gradients(self, requested: Tensor | None) -> None:
        """Collective. Replaces each placeholder with the mean, or None if no rank had a gradient.
        The caller already takes the gradient of the parameter `requested` not to be None."""
        self._state = State.FAILED
        with torch.inference_mode(False), torch.no_grad():
            for bucket in self._buckets[len(self._works) :]:
                self._works.append(bucket.start_allreduce(self._group))
            local = [
                requested is not None,
                self._pass_count,
                *(each.leaf_count for each in self._sums),
            ]
            dist.all_reduce(totals := torch.tensor(local, device="cpu"), group=self._group)
            self._wait_for_buckets()
            demand_count, pass_count, *leaf_counts = totals.tolist()
            if demand_count not in (0, self._group.size()):
                raise allfold.MismatchError(
                    f"{demand_count} of {self._group.size()} ranks read a gradient before their "
                    "last micro-batch: that is a collective, which all ranks or none must make"
                )
            divisor = self._group.size() if self._is_scaled else pass_count
            for index, each in enumerate(self._sums):
                gradient = self._initial_gradients.get(each)
                if leaf_counts[index] or each.parameter is requested:
                    mean = each.compute_mean(divisor)
                    gradient = mean if gradient is None else mean.add_(gradient)
                self._snapshots[index] = Snapshot.capture(gradient)
                if each.is_pending():
                    each.parameter.grad = gradient
        self._state = State.REDUCED

    def _resolve_gradient(self, parameter: Tensor) -> Tensor:
        if self._state is State.PENDING:
            self._reduce_gradients(parameter)
        if self._state is not State.REDUCED:
            raise self._create_step_error("a gradient was read, but their reduction has not ended")
        return torch.zeros_like(parameter) if parameter.grad is None else parameter.grad


class ReducerProxy:
    """Takes the place of DistributedDataParallel's reducer, which is then never armed."""

    def __init__(self, reducer: Any, accumulation: Accumulation) -> None:
        self._reducer, self.accumulation = reducer, accumulation

    def __getattr__(self, name: str) -> Any:
        return getattr(self._reducer, name)

    def _rebuild_buckets(self) -> bool:
        """Each forward pass with gradients calls this."""
        self.accumulation.notify_forward()
        return False

    def prepare_for_backward(self, _outputs: object) -> None:
        """Each one outside no_sync() then calls this."""
        self.accumulation.is_synchronized = True

    def prepare_for_forward(self) -> None:
        pass

    def _delay_all_reduce(self) -> None:
        pass

    def _set_forward_pass_work_handle(self, *_: object) -> None:
        raise allfold.UnsupportedError("accumulate_gradients cannot be combined with join()")


def watch_outputs(model: Any, _inputs: object, outputs: object) -> None:
    """A micro-batch counts even if its backward pass reaches no parameter."""
    if not isinstance(proxy := model.reducer, ReducerProxy):  # a copy of the model has its own
        return

    def notify_unless_functional(_gradients: object) -> None:
        if torch.autograd._is_checkpoint_valid():  # false within torch.autograd.grad
            proxy.accumulation.notify_backward()

    for output in _find_tensors(outputs):
        if output.grad_fn is not None:
            output.grad_fn.register_prehook(notify_unless_functional)


def accumulate_gradients(
    model: Any, micro_batches: int, *, loss_is_scaled: bool | None = None
) -> None:
    """Makes `.grad` of a DistributedDataParallel model the mean of all ranks' backward passes since
    `zero_grad()`. The ranks communicate in pass `micro_batches`, or in the first pass after those
    under `no_sync()`, or else when a gradient is first used.

    If `micro_batches` is a power of two, and the ranks take consecutive runs of a step's
    micro-batches, the mean has the same bits however many ranks share them.

    `loss_is_scaled` says that each loss is already divided by the number of micro-batches, so that
    only the division by the number of ranks is left. By default, that is assumed exactly where
    Hugging Face's Trainer, Accelerate or Lightning divides it."""
    if not isinstance(micro_batches, int) or micro_batches < 1:
        raise allfold.ArgumentError(
            f"micro_batches is {micro_batches!r}, but must be a positive int"
        )
    if not hasattr(model, "reducer"):
        raise allfold.ArgumentError(
            f"model is a {type(model).__name__}, but must be a DistributedDataParallel"
        )
    if isinstance(model.reducer, ReducerProxy):
        raise allfold.ArgumentError("accumulate_gradients was already called on this model")
    if model._comm_hooks or model._delay_all_reduce_params or model._use_python_reducer:
        raise allfold.UnsupportedError(
            "accumulate_gradients cannot be combined with a communication hook, delayed "
            "all-reduces or the Python reducer"
        )
    model.reducer = ReducerProxy(model.reducer, Accumulation(model, micro_batches, loss_is_scaled))
    model.register_forward_hook(watch_outputs)
