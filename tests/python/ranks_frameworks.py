"""The framework lines of docs/pytorch.md. Every rank of a torchrun job runs this file.

Each training run has two epochs, with steps of 4 and 2 micro-batches. The reference is SGD on each
step's whole batch, in one process."""

import accelerate
import lightning
import pytest
import torch
import torch.distributed as dist
import transformers
from lightning.pytorch.strategies import DDPStrategy
from torch.utils.data import DataLoader

import allfold.torch

RANK, SIZE = dist.get_rank(), dist.get_world_size()
MICRO_BATCHES, EPOCHS, LEARNING_RATE = 4, 2, 0.5
TOKENS = torch.randint(32, (6 * SIZE, 8), generator=torch.Generator().manual_seed(0))


def create_model():
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=32,
        hidden_size=16,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
    )
    return transformers.LlamaForCausalLM(config)


def train_reference(step_sizes):
    model = create_model()
    optimizer = torch.optim.SGD(model.parameters(), lr=LEARNING_RATE)
    for _ in range(EPOCHS):
        for batch, step_size in zip(TOKENS.split(MICRO_BATCHES * SIZE), step_sizes, strict=True):
            optimizer.zero_grad()
            (model(batch, labels=batch).loss * len(batch) / SIZE / step_size).backward()
            optimizer.step()
    return model.state_dict()


def check_weights(model, step_sizes):
    """`step_sizes` are what the framework divides the losses of an epoch's two steps by."""
    assert dist.get_backend() == "allfold"
    torch.testing.assert_close(model.state_dict(), train_reference(step_sizes))


@pytest.mark.parametrize("accumulates", [False, True])
def test_trainer_matches_single_process_training(tmp_path, accumulates):
    class Accumulate(transformers.TrainerCallback):
        def on_train_begin(self, args, state, control, **kwargs):
            allfold.torch.accumulate_gradients(
                trainer.model_wrapped, args.gradient_accumulation_steps
            )

    arguments = transformers.TrainingArguments(
        tmp_path,
        use_cpu=True,
        per_device_train_batch_size=1,
        gradient_accumulation_steps=MICRO_BATCHES,
        num_train_epochs=EPOCHS,
        train_sampling_strategy="sequential",
        optim="sgd",
        learning_rate=LEARNING_RATE,
        lr_scheduler_type="constant",
        max_grad_norm=0,
        save_strategy="no",
        disable_tqdm=True,
    )
    dataset = [{"input_ids": row, "labels": row} for row in TOKENS]
    trainer = transformers.Trainer(create_model(), arguments, train_dataset=dataset)
    if accumulates:
        trainer.add_callback(Accumulate())
    trainer.train()
    check_weights(trainer.model, (4, 2))


def test_accelerate_matches_single_process_training():
    accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=MICRO_BATCHES)
    module = create_model()
    optimizer = torch.optim.SGD(module.parameters(), lr=LEARNING_RATE)
    model, optimizer, loader = accelerator.prepare(module, optimizer, DataLoader(TOKENS))
    allfold.torch.accumulate_gradients(model, MICRO_BATCHES)
    for _ in range(EPOCHS):
        for batch in loader:
            with accelerator.accumulate(model):
                accelerator.backward(model(batch, labels=batch).loss)
                optimizer.step()
                optimizer.zero_grad()
    check_weights(module, (4, 4))


def test_tensor_parallel_plan_matches_the_whole_model(tmp_path):
    model = create_model()
    dist.broadcast_object_list(directory := [tmp_path])
    model.save_pretrained(directory[0])
    dist.barrier()
    sharded = transformers.AutoModelForCausalLM.from_pretrained(directory[0], tp_plan="auto")
    weight = sharded.model.layers[0].mlp.up_proj.weight
    assert weight.to_local().shape == (32 // SIZE, 16)
    assert dist.get_backend(weight.device_mesh.get_group()) == "allfold"
    with torch.no_grad():
        torch.testing.assert_close(sharded(TOKENS).logits, model(TOKENS).logits)


def test_lightning_matches_single_process_training(tmp_path):
    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = create_model()

        def on_train_start(self):
            allfold.torch.accumulate_gradients(
                self.trainer.model, self.trainer.accumulate_grad_batches
            )

        def training_step(self, batch):
            return self.model(batch, labels=batch).loss

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=LEARNING_RATE)

    trainer = lightning.Trainer(
        strategy=DDPStrategy(process_group_backend="allfold"),
        accelerator="cpu",
        devices=SIZE,
        accumulate_grad_batches=MICRO_BATCHES,
        max_epochs=EPOCHS,
        use_distributed_sampler=False,
        barebones=True,
        default_root_dir=tmp_path,
    )
    trainer.fit(module := Module(), DataLoader(TOKENS[RANK::SIZE]))
    check_weights(module.model, (4, 4))
