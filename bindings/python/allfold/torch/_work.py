"""PyTorch's Work and Future for calls that have been started."""

import contextvars
import queue
import threading
import time
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

import allfold

NO_TIME = timedelta(0)
polled_works: contextvars.ContextVar[list["Work"]] = contextvars.ContextVar("polled_works")
"""If set, Work.is_completed appends its object: see forward_wrapper_method."""


class Completer:
    """A thread that completes futures, in the order of their calls, and so runs their callbacks."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="allfold-futures", daemon=True)
        self._starting = threading.Lock()

    def _serve(self) -> None:
        while job := self._jobs.get():
            job()
            del job  # or its tensors would live until the next

    def submit(self, job: Callable[[], None]) -> None:
        if threading.current_thread() is self._thread:
            job()  # a callback may go on to wait for this future
            return
        with self._starting:
            if not self._thread.ident:
                self._thread.start()
        self._jobs.put(job)

    def stop(self) -> None:
        self._jobs.put(None)
        if self._thread.ident and threading.current_thread() is not self._thread:
            self._thread.join()


class Work(dist.Work):  # type: ignore[misc]
    """With no completer, it is a message. The future holds `future_value`, or else `outputs`."""

    def __init__(
        self,
        requests: Sequence[allfold.Request[Any]],
        outputs: list[torch.Tensor],
        completer: Completer | None = None,
        timeout: timedelta = NO_TIME,
        future_value: object = None,
    ) -> None:
        super().__init__()
        self._requests, self._outputs = requests, outputs
        self._completer, self._timeout = completer, timeout
        self._future_value = outputs if future_value is None else future_value
        self._timeout_message = ""  # of the last wait that timed out
        self._lock = threading.Lock()
        self._future: Any = None

    def _gpus(self) -> list[torch.device]:
        return list({tensor.device for tensor in self._outputs if tensor.is_cuda})

    def _is_queued(self) -> bool:
        """Whether all requests have ended, which for CPU tensors completes the collective."""
        return all(request.test() for request in self._requests)

    def result(self) -> list[torch.Tensor]:
        for request in self._requests:
            request.wait()
        return self._outputs

    def exception(self) -> allfold.Error | None:
        if not self.is_completed():
            return allfold.TimeoutError(self._timeout_message) if self._timeout_message else None
        try:
            self.result()
        except allfold.Error as error:
            return error
        return None

    def is_success(self) -> bool:
        return self.is_completed() and self.exception() is None

    def is_completed(self) -> bool:
        polled_works.get([]).append(self)
        return self._is_queued()

    def poll_until_completed(self, timeout: timedelta) -> bool:
        start_time = time.monotonic()
        while not self.is_completed():
            if (elapsed := time.monotonic() - start_time) >= timeout.total_seconds():
                return False
            time.sleep(min(elapsed / 16, 0.01))
        return True

    def wait(self, timeout: timedelta | None = None) -> bool:
        """A timeout here leaves the call in flight, unlike the group's own."""
        if not self._requests and not self._outputs:
            return True
        timeout = timeout or self._timeout
        if timeout > NO_TIME and not self.poll_until_completed(timeout):
            seconds = timeout.total_seconds()
            self._timeout_message = f"timed out after {seconds:g} s waiting for a call"
            raise allfold.TimeoutError(self._timeout_message)
        self.result()
        return True

    def _wait_for_future_value(self, _trigger: object) -> object:
        self.result()
        return self._future_value

    def _create_future(self) -> Any:
        # An error reaches C++ only from a callback, not from set_exception.
        trigger: Any = torch.futures.Future(devices=[*self._gpus()])
        future = trigger.then(self._wait_for_future_value)
        if self._is_queued():
            trigger.set_result(None)
        elif self._completer:
            self._completer.submit(lambda: trigger.set_result(None))
        else:  # messages end in any order
            threading.Thread(target=trigger.set_result, args=(None,), daemon=True).start()
        return future

    def get_future(self) -> Any:
        with self._lock:
            if self._future is None:
                self._future = self._create_future()
            return self._future

    def source_rank(self) -> int:
        receipt = self._requests[0].wait() if self._requests else None
        if not isinstance(receipt, allfold.Receipt):
            raise allfold.ArgumentError("only a receive has a source rank")
        return receipt.source

    _source_rank = source_rank

    def synchronize(self) -> None:
        pass


def forward_wrapper_method(name: str) -> None:
    """From PyTorch 2.16 on, callers get a C++ wrapper of a Work. It forwards `is_completed`, but
    not `is_success` or `exception`, which would report success after any failure. This replaces
    such a method with one that finds the wrapped Work. Other back ends keep the original."""
    original = getattr(dist.Work, name)

    def call(wrapper: Any) -> Any:
        wrapped: list[Work] = []
        token = polled_works.set(wrapped)
        try:
            wrapper.is_completed()
        finally:
            polled_works.reset(token)
        return getattr(wrapped[0], name)() if wrapped else original(wrapper)

    setattr(dist.Work, name, call)
