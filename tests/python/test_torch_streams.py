"""The order of the back end's stream operations. The streams are mocks, and the tensors are on the
CPU; `make gpu-check` runs the same calls on a GPU."""

from unittest import mock

import pytest
import torch
import torch.distributed as dist

import allfold.torch  # noqa: F401


class MockCudaTensor(torch.Tensor):
    is_cuda = True


@pytest.fixture
def cuda():
    dist.init_process_group("allfold", store=dist.HashStore(), rank=0, world_size=1)
    module = mock.MagicMock()
    module.is_current_stream_capturing.return_value = False
    names = ("Stream", "stream", "current_stream", "is_current_stream_capturing")
    with mock.patch.multiple(torch.cuda, **{name: getattr(module, name) for name in names}):
        yield module
    dist.destroy_process_group()


def start_allgather():
    out = torch.zeros(3).as_subclass(MockCudaTensor)
    work = dist.group.WORLD.allgather([[out]], [torch.ones(3)])
    return work, out


def test_async_call_runs_on_group_stream_and_wait_orders_current_stream(cuda):
    current, group_stream = cuda.current_stream(), cuda.Stream()
    event = group_stream.record_event.return_value
    work, out = start_allgather()
    group_stream.wait_stream.assert_called_once_with(current)
    cuda.stream.assert_called_once_with(group_stream)
    current.wait_event.assert_not_called()

    work.wait()
    current.wait_event.assert_called_once_with(event)
    group_stream.synchronize.assert_not_called()
    assert out.tolist() == [1, 1, 1]
    for is_done in (False, True):
        event.query.return_value = is_done
        assert work.is_completed() == work.is_success() == is_done

    dist.barrier()
    group_stream.synchronize.assert_called_once_with()


def test_async_call_in_capture_stays_on_current_stream(cuda):
    cuda.is_current_stream_capturing.return_value = True
    work, out = start_allgather()
    assert out.tolist() == [1, 1, 1]
    cuda.Stream.assert_not_called()
    work.wait()
    current = cuda.current_stream()
    current.wait_event.assert_called_once_with(current.record_event.return_value)
