"""Asynchronous collectives on CUDA tensors, with NCCL's stream semantics."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import torch

import allfold

from ._work import Completer, Work


class CudaWork(Work):
    """Its requests end when the collective is queued on `stream`. A wait then makes the caller's
    current stream wait, and not the host."""

    def __init__(
        self,
        comm: allfold.Communicator,
        stream: Any,
        requests: Sequence[allfold.Request[Any]],
        outputs: list[torch.Tensor],
        completer: Completer,
        timeout: timedelta,
        future_value: object,
    ) -> None:
        super().__init__(requests, outputs, completer, timeout, future_value)
        self._comm, self._stream = comm, stream
        self._event: Any = None
        if self._is_queued():  # a later event would also cover later collectives
            self._get_event()

    def _get_event(self) -> Any:
        if self._event is None:
            self._event = self._stream.record_event()
        return self._event

    def result(self) -> list[torch.Tensor]:
        outputs = super().result()
        torch.cuda.current_stream(self._stream.device).wait_event(self._get_event())
        return outputs

    def is_completed(self) -> bool:
        return super().is_completed() and bool(self._get_event().query())

    def exception(self) -> allfold.Error | None:
        if (error := super().exception()) or not self.is_completed():
            return error
        try:
            self._comm.check_status()
        except allfold.Error as kernel_error:
            return kernel_error
        return None

    def _create_future(self) -> Any:
        """A callback would run on a stream outside any graph capture, so one is used only if the
        collective is not yet queued."""
        if self._requests:
            return super()._create_future()
        future: Any = torch.futures.Future(devices=[self._stream.device])
        with torch.cuda.stream(self._stream):
            future.set_result(self._future_value)
        return future
