"""A Llama-style model in four fixed slices, which 1, 2 or 4 ranks share out.

Every rank count does the same matrix products, and Allfold adds their results in the same order."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.functional import linear, rms_norm, scaled_dot_product_attention, silu

import allfold.torch

SLICES = 4


def share(length: int, index: int) -> slice:
    return slice(length * index // SLICES, length * (index + 1) // SLICES)


class Attention:
    """Some of a layer's query heads, and the key and value heads that they read."""

    def __init__(self, whole: Any, config: Any, index: int) -> None:
        self.width = width = whole.head_dim
        heads = torch.arange(config.num_attention_heads)[share(config.num_attention_heads, index)]
        shared, self.reads = (heads // whole.num_key_value_groups).unique(return_inverse=True)
        chosen = [(whole.q_proj, heads), (whole.k_proj, shared), (whole.v_proj, shared)]
        self.counts = [len(which) for _, which in chosen]
        self.inward = torch.cat([p.weight.unflatten(0, (-1, width))[i] for p, i in chosen])
        self.inward = self.inward.flatten(0, 1)
        self.outward = whole.o_proj.weight.unflatten(1, (-1, width))[:, heads].flatten(1)
        self.keys = self.values = torch.empty(len(shared), 0, width)

    def __call__(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        heads = linear(x, self.inward).unflatten(1, (-1, self.width)).transpose(0, 1)
        plain, values = heads[: -self.counts[2]], heads[-self.counts[2] :]
        low, high = plain.chunk(2, dim=-1)
        queries, keys = (plain * cos + torch.cat([-high, low], -1) * sin).split(self.counts[:2])
        self.keys = torch.cat([self.keys, keys], 1)
        self.values = torch.cat([self.values, values], 1)
        mixed = scaled_dot_product_attention(
            queries[None],
            self.keys[None, self.reads],
            self.values[None, self.reads],
            is_causal=len(x) > 1,
        )
        return linear(mixed[0].transpose(0, 1).flatten(1), self.outward)


class FeedForward:
    def __init__(self, whole: Any, config: Any, index: int) -> None:
        own = share(config.intermediate_size, index)
        self.inward = torch.cat([whole.gate_proj.weight[own], whole.up_proj.weight[own]])
        self.outward = whole.down_proj.weight[:, own].contiguous()

    def __call__(self, x: Tensor, *_position: Tensor) -> Tensor:
        gate, up = linear(x, self.inward).chunk(2, dim=-1)
        return linear(silu(gate) * up, self.outward)


class SlicedLlama:
    """Takes the prompt in its first call, and then one token in each."""

    def __init__(self, whole: Any) -> None:
        self.body, config = whole.model, whole.config
        self.eps, self.position = config.rms_norm_eps, 0
        self.is_fused = dist.get_backend() == "allfold"
        count = SLICES // dist.get_world_size()
        own = range(dist.get_rank() * count, (dist.get_rank() + 1) * count)
        self.blocks: list[list[Attention | FeedForward]] = []
        self.norms: list[Tensor] = []
        for layer in self.body.layers:
            self.blocks.append([Attention(layer.self_attn, config, i) for i in own])
            self.blocks.append([FeedForward(layer.mlp, config, i) for i in own])
            self.norms += [layer.input_layernorm.weight, layer.post_attention_layernorm.weight]
        self.norms.append(self.body.norm.weight)
        self.heads = [whole.lm_head.weight[share(config.vocab_size, i)].clone() for i in own]

    def join(self, partials: list[Tensor], h: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        if self.is_fused:
            return allfold.torch.allreduce_norm(partials, h, weight, self.eps)
        total = sum(partials[1:], partials[0])
        dist.all_reduce(total)
        return (h := h + total), rms_norm(h, weight.shape, weight, self.eps)

    def __call__(self, tokens: Tensor) -> Tensor:
        """The logits of the next token."""
        h = self.body.embed_tokens(tokens)
        cos, sin = self.body.rotary_emb(h, self.position + torch.arange(len(tokens))[None])
        self.position += len(tokens)
        x = rms_norm(h, self.norms[0].shape, self.norms[0], self.eps)
        for slices, weight in zip(self.blocks, self.norms[1:], strict=True):
            h, x = self.join([each(x, cos, sin) for each in slices], h, weight)
        own = torch.cat([linear(x[-1], head) for head in self.heads])
        parts = [torch.empty_like(own) for _ in range(dist.get_world_size())]
        dist.all_gather(parts, own)
        return torch.cat(parts)
