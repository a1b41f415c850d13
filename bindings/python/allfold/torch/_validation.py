"""Checks of torch.distributed's tensor lists, beyond those that the communicator makes."""

from torch import Tensor

import allfold

Tensors = list[Tensor]


def get_message_tensor(tensors: Tensors) -> Tensor:
    if len(tensors) != 1:
        raise allfold.ArgumentError(f"a message takes one tensor, not a list of {len(tensors)}")
    return tensors[0]


class Validator:
    """A failed check takes the place of the collective, so the other ranks get its message."""

    def __init__(self, comm: allfold.Communicator) -> None:
        self._comm = comm

    def _check_length(self, items: list[Tensor] | list[Tensors], name: str, expected: int) -> None:
        if len(items) != expected:
            self._comm.refuse(f"{name} has {len(items)} entries, but must have {expected}")

    def _check_match(
        self,
        tensor: Tensor,
        name: str,
        reference: Tensor,
        reference_name: str,
        attributes: tuple[str, ...] = ("layout", "dtype", "shape"),
    ) -> None:
        for attribute in attributes:
            actual, expected = getattr(tensor, attribute), getattr(reference, attribute)
            if actual != expected:
                self._comm.refuse(
                    f"{name} has {attribute} {actual}, but {reference_name} has {expected}"
                )

    def check_alike(
        self,
        tensors: Tensors,
        name: str,
        attributes: tuple[str, ...] = ("layout", "dtype", "shape"),
    ) -> None:
        if not tensors:
            self._comm.refuse(f"{name} is an empty list")
        for index in range(1, len(tensors)):
            self._check_match(
                tensors[index], f"{name}[{index}]", tensors[0], f"{name}[0]", attributes
            )

    def check_coalescible(self, tensors: Tensors) -> None:
        self.check_alike(tensors, "tensors", ("layout", "dtype"))
        if tensors[0].is_sparse:
            self._comm.refuse("a coalesced all-reduce takes only dense tensors")

    def check_root_tensor(self, index: int, tensors: Tensors) -> None:
        if not 0 <= index < len(tensors):
            self._comm.refuse(f"rootTensor is {index}, but there are {len(tensors)} tensors")

    def check_allgather(self, outputs: list[Tensors], inputs: Tensors) -> None:
        """The tensors of other ranks may have any shape. On a GPU, as in NCCL, so may this one."""
        self.check_alike(inputs, "inputs")
        self._check_length(outputs, "outputs", len(inputs))
        for index, tensors in enumerate(outputs):
            self._check_length(tensors, f"outputs[{index}]", len(inputs) * self._comm.size)
            if not inputs[0].is_cuda:
                local = len(inputs) * self._comm.rank
                self._check_match(
                    tensors[local], f"outputs[{index}][{local}]", inputs[0], "inputs[0]"
                )

    def check_allgather_coalesced(self, outputs: list[Tensors], inputs: Tensors) -> None:
        self.check_alike(inputs, "inputs", ("layout",))
        self._check_length(outputs, "outputs", self._comm.size)
        for rank, tensors in enumerate(outputs):
            self._check_length(tensors, f"outputs[{rank}]", len(inputs))
            for i, tensor in enumerate(tensors):
                self._check_match(tensor, f"outputs[{rank}][{i}]", inputs[i], f"inputs[{i}]")

    def get_root_list(self, lists: list[Tensors], name: str, root: int, local: Tensor) -> Tensors:
        """The list of a gather or scatter that only the root has. `local` is the other argument."""
        rank, size = self._comm.rank, self._comm.size
        if rank != root:
            if any(lists) and 0 <= root < size:
                self._comm.refuse(f"{name} must be empty on all ranks but the root")
            return []
        self._check_length(lists, name, 1)
        self._check_length(lists[0], f"{name}[0]", size)
        self._check_match(lists[0][rank], f"{name}[0][{rank}]", local, "the root's tensor")
        return lists[0]
