"""accumulate_gradients under many training loops. Every rank of a torchrun job runs this file."""

import contextlib
import copy
import gc
import itertools

import pytest
import torch
import torch.distributed as dist
from ranks_collectives import RANK, SIZE, equal, everyones, total
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

import allfold.torch


class Network(nn.Module):
    def __init__(self, reentrant=None):
        super().__init__()
        torch.manual_seed(1)
        self.layers = nn.ModuleList(nn.Linear(12, 12) for _ in range(3))
        self.reentrant = reentrant

    def forward(self, x, layers=(0, 1, 2)):
        x = x.detach().requires_grad_()
        for index in layers:
            if self.reentrant is None:
                x = self.layers[index](x)
            else:
                x = checkpoint(self.layers[index], x, use_reentrant=self.reentrant)
        return x.tanh().square().mean()


class Run:
    """A wrapped model, and the reference: autograd.grad on a plain copy, for every rank's input."""

    def __init__(self, micro_batches=4, dtype=torch.float32, reentrant=None, **options):
        self.plain, self.dtype = Network().to(dtype), dtype
        scaling = {"loss_is_scaled": options.pop("loss_is_scaled", None)}
        options.setdefault("bucket_cap_mb", 0.0005)
        self.model = DistributedDataParallel(Network(reentrant).to(dtype), **options)
        allfold.torch.accumulate_gradients(self.model, micro_batches, **scaling)
        self.seeds = itertools.count(0, 10)
        self.leaves = [[] for _ in range(SIZE)]

    def run_pass(self, no_sync=False, layers=lambda rank: (0, 1, 2), ranks=range(SIZE)):
        inputs = everyones((6, 12), self.dtype, seed=next(self.seeds))
        for rank in ranks:
            loss = self.plain(inputs[rank], layers(rank))
            self.leaves[rank].append(
                torch.autograd.grad(loss, self.plain.parameters(), allow_unused=True)
            )
        if RANK in ranks:
            with self.model.no_sync() if no_sync else contextlib.nullcontext():
                self.model(inputs[RANK], layers(RANK)).backward()

    def run_step(self, pass_count, uses_no_sync=False):
        for index in range(pass_count):
            self.run_pass(no_sync=uses_no_sync and index < pass_count - 1)

    def compute_expected(self, divisor=None):
        expected = []
        for index, parameter in enumerate(self.plain.parameters()):
            leaves = [[each[index] for each in passes] for passes in self.leaves]
            zero = torch.zeros(parameter.shape)
            sums = [total([zero if x is None else x.float() for x in each]) for each in leaves]
            mean = total(sums) / (divisor or sum(map(len, leaves)))
            is_used = any(x is not None for each in leaves for x in each)
            expected.append(mean.to(self.dtype) if is_used else None)
        return expected

    def get_gradients(self):
        return [p.grad if p.grad is None else p.grad.clone() for p in self.model.parameters()]

    def check_and_clear(self, clear=nn.Module.zero_grad, divisor=None):
        equal(self.get_gradients(), self.compute_expected(divisor))
        clear(self.model)
        self.leaves = [[] for _ in range(SIZE)]


def zero_through_data(model):
    for parameter in model.parameters():
        parameter.grad.data.zero_()


CLEARS = [nn.Module.zero_grad, lambda model: model.zero_grad(set_to_none=False), zero_through_data]
OPTIONS = [{}, {"gradient_as_bucket_view": True}, {"find_unused_parameters": True}]
OPTIONS += [{"static_graph": True}, {"bucket_cap_mb": 25}, {"dtype": torch.bfloat16}]
OPTIONS += [{"reentrant": True}, {"reentrant": False}]


@pytest.mark.parametrize("uses_no_sync", [False, True])
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_full_and_short_steps_give_the_tree_mean(options, uses_no_sync):
    run = Run(**options)
    for pass_count, clear in zip([4, 2, 4, 1, 3, 4], CLEARS * 2, strict=True):
        run.run_step(pass_count, uses_no_sync)
        run.check_and_clear(clear)


@pytest.mark.parametrize("uses_no_sync", [False, True])
def test_step_communicates_only_in_its_last_pass(uses_no_sync):
    run = Run()
    run.run_step(4)
    run.check_and_clear()
    backend = dist.group.WORLD._get_backend(torch.device("cpu"))
    call_count = backend._get_sequence_number_for_group()
    for _ in range(3):
        run.run_pass(uses_no_sync)
    assert backend._get_sequence_number_for_group() == call_count
    run.run_pass()
    assert all(type(p.grad) is torch.Tensor for p in run.model.parameters())


@pytest.mark.parametrize("uses_no_sync", [False, True])
@pytest.mark.parametrize(
    "schedule",
    [
        [(0, 1), (1,), (1,), (1,)],  # only in the first pass, and never
        [(1,), (1,), (0, 1), (2,)],
        [(0,), (), (0,), ()],  # passes that reach no parameter
    ],
)
def test_unused_parameters_count_as_zero_or_stay_none(schedule, uses_no_sync):
    run = Run(find_unused_parameters=True)
    for is_rank_specific in (False, True):
        for index, layers in enumerate(schedule):

            def select_layers(rank, layers=layers, is_rank_specific=is_rank_specific):
                return (1,) if is_rank_specific and rank else layers

            run.run_pass(uses_no_sync and index < 3, select_layers)
        run.check_and_clear()


def test_reading_gradients_after_each_pass_gives_the_running_mean():
    run = Run()
    for _ in range(4):
        run.run_pass()
        equal(run.get_gradients(), run.compute_expected())


@pytest.mark.parametrize("options", [{}, {"foreach": True}, {"fused": True}], ids=str)
@pytest.mark.parametrize("max_norm", [None, 0.01])
def test_clipping_and_optimizer_after_a_short_step_use_the_mean(max_norm, options):
    run = Run()
    run.run_step(2)
    for parameter, gradient in zip(run.plain.parameters(), run.compute_expected(), strict=True):
        parameter.grad = gradient
    for model in (run.model, run.plain):
        if max_norm:
            nn.utils.clip_grad_norm_(model.parameters(), max_norm, foreach=False)
        torch.optim.AdamW(model.parameters(), **options).step()
    equal(list(run.model.parameters()), list(run.plain.parameters()))


def test_optimizer_accepts_a_short_step_whose_first_parameter_is_unused():
    run = Run(find_unused_parameters=True)
    run.run_pass(layers=lambda rank: (1,))
    torch.optim.AdamW(run.model.parameters()).step()
    equal(run.get_gradients(), [torch.zeros(12, 12), *run.compute_expected()[1:]])


def test_static_graph_allows_a_shared_layer_under_reentrant_checkpoints():
    run = Run(2, reentrant=True, static_graph=True)
    for _ in range(2):
        run.run_pass(layers=lambda rank: (0, 1, 2, 2))
    run.check_and_clear()


def test_shared_layer_under_reentrant_checkpoints_is_refused_once_its_bucket_has_started():
    with pytest.raises(allfold.UnsupportedError, match="two gradients"):
        Run(1, reentrant=True).run_pass(layers=lambda rank: (2, 0, 1, 2))


def test_no_sync_allows_any_number_of_passes_on_each_rank():
    run = Run(2)
    for _ in range(3):
        run.run_pass(no_sync=True, ranks=[0])
    run.run_step(2, uses_no_sync=True)
    run.check_and_clear()


@pytest.mark.parametrize("clear", CLEARS)
def test_clearing_discards_an_unfinished_step(clear):
    run = Run()
    run.run_step(3)
    clear(run.model)
    run.leaves = [[] for _ in range(SIZE)]
    run.run_step(4)
    run.check_and_clear()


def test_functional_gradients_and_evaluation_are_not_micro_batches():
    run, x = Run(2), torch.ones(1, 12)
    run.run_pass()
    torch.autograd.grad(run.model(x), run.model.parameters())
    with torch.no_grad():
        run.model(x)
    copy.deepcopy(run.model)(x)
    run.run_pass()
    run.check_and_clear()


def test_scaled_loss_is_divided_only_by_the_ranks():
    run = Run(loss_is_scaled=True)
    for pass_count in (4, 2):
        run.run_step(pass_count, uses_no_sync=True)
        run.check_and_clear(divisor=SIZE)


def test_gradients_that_a_partial_optimizer_leaves_are_added_to():
    run = Run(2)
    run.run_step(2)
    first = run.compute_expected()
    run.check_and_clear(lambda model: model.module.layers[0].zero_grad())
    run.run_step(2)
    second = run.compute_expected()
    equal(run.get_gradients(), second[:2] + list(map(torch.add, first[2:], second[2:])))


def fail_backward(model, layer=0):
    def raise_error(_):
        raise MemoryError

    handle = model.module.layers[layer].bias.register_hook(raise_error)
    with pytest.raises(MemoryError):
        model(torch.ones(1, 12)).backward()
    handle.remove()


@pytest.mark.parametrize(
    ("pass_count", "disturb", "message"),
    [
        (4, lambda model: None, "no gradient was cleared"),
        (2, lambda model: model.module.layers[0].zero_grad(), "only some gradients"),
        (2, lambda model: nn.utils.clip_grad_norm_(model.parameters(), 0.01), "were modified"),
        (2, fail_backward, "one failed"),
        (3, fail_backward, "one failed"),
        (2, lambda model: fail_backward(model, layer=2), "one failed"),
    ],
)
def test_loop_without_a_defined_mean_raises_and_recovers(pass_count, disturb, message):
    run = Run()
    run.run_step(pass_count)
    disturb(run.model)
    with pytest.raises(allfold.ArgumentError, match=message):
        run.run_pass()
    run.model.zero_grad()
    run.leaves = [[] for _ in range(SIZE)]
    run.run_step(4)
    run.check_and_clear()


def test_reading_on_one_rank_raises_on_all():
    run = Run(2)
    run.run_pass()
    with pytest.raises(allfold.MismatchError, match=f"1 of {SIZE} ranks read a gradient"):
        run.get_gradients() if RANK == 0 else run.run_pass()


def test_inner_module_trains_locally_between_steps_and_after_unwrapping():
    run, x = Run(2), everyones((6, 12))[RANK]
    run.run_step(2)
    run.check_and_clear()
    expected = list(torch.autograd.grad(run.plain(x), run.plain.parameters()))
    module = run.model.module
    for _ in range(2):
        module.zero_grad()
        module(x).backward()
        equal([parameter.grad for parameter in module.parameters()], expected)
        run.model = None
        gc.collect()


def test_unsupported_arguments_are_refused_by_name():
    model = Run().model
    with pytest.raises(allfold.ArgumentError, match="already called"):
        allfold.torch.accumulate_gradients(model, 2)
    with pytest.raises(allfold.ArgumentError, match="must be a DistributedDataParallel"):
        allfold.torch.accumulate_gradients(Network(), 2)
    with pytest.raises(allfold.ArgumentError, match="micro_batches is 0"):
        allfold.torch.accumulate_gradients(model, 0)
    with pytest.raises(allfold.UnsupportedError, match="join"), model.join():
        model(torch.ones(1, 12))
    sparse = DistributedDataParallel(nn.Embedding(5, 2, sparse=True))
    allfold.torch.accumulate_gradients(sparse, 2)
    with pytest.raises(allfold.UnsupportedError, match="sparse"):
        sparse(torch.tensor([1])).sum().backward()
