"""Observes backward passes: where each starts and ends, and whether a framework scaled its loss."""

import sys
import traceback
from collections.abc import Callable
from typing import Any

import torch

NO_GRAPH_TASK = -1


def is_in_backward() -> bool:
    return bool(torch._C._current_graph_task_id() != NO_GRAPH_TASK)


def is_loss_scaled_by_framework(forward_thread_id: int) -> bool:
    """Whether the running backward pass was started by Hugging Face's Trainer, Accelerate or
    Lightning, on a loss that it has divided by its own number of micro-batches. On a GPU the
    pass runs on a thread of autograd's, so the stack of the forward pass's thread counts too."""
    tops = (sys._getframe(), sys._current_frames().get(forward_thread_id, sys._getframe()))
    for frame, _ in (entry for top in tops for entry in traceback.walk_stack(top)):
        module = frame.f_globals.get("__name__", "")
        if module == "transformers.trainer" or module.endswith(".loops.optimization.automatic"):
            return True
        is_accelerate = (module, frame.f_code.co_name) == ("accelerate.accelerator", "backward")
        if is_accelerate and frame.f_locals["self"].gradient_accumulation_steps > 1:
            return True
    return False


def call_after_backward(callback: Callable[[], None]) -> None:
    """Runs `callback` when the outermost running backward pass ends. Reentrant checkpointing nests
    passes, and the engine's own callbacks run at the end of the innermost."""
    handles: list[Any] = []

    def queue_in_current_pass(*_: object) -> None:
        while handles:
            handles.pop().remove()
        torch.autograd.Variable._execution_engine.queue_callback(run_if_outermost)

    def run_if_outermost() -> None:
        enclosing_node = torch._C._current_autograd_node()
        if enclosing_node is None:
            callback()
            return
        successors = [node for node, _ in enclosing_node.next_functions if node is not None]
        handles.extend(node.register_prehook(queue_in_current_pass) for node in successors)

    queue_in_current_pass()
