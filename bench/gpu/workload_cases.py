"""Arguments and PyTorch equivalents for the kernels in bench/workloads."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import torch.nn.functional as functional
from torch import Tensor

F32, BF16 = torch.float32, torch.bfloat16
Case = tuple[str, str, tuple[Any, ...], Callable[..., Any]]


def make_random(*shape: int, dtype: torch.dtype = F32) -> Tensor:
    return torch.randn(*shape).to(dtype)


def compute_rope(x: Tensor, cosine: Tensor, sine: Tensor) -> Tensor:
    a, b = x.chunk(2, -1)
    cosine, sine = cosine[:, None], sine[:, None]
    return torch.cat([a * cosine - b * sine, b * cosine + a * sine], -1).to(x.dtype)


def compute_rope_table(frequency: Tensor, length: int) -> tuple[Tensor, Tensor]:
    angle = torch.outer(
        torch.arange(length, device=frequency.device).float(), frequency.float()
    ).to(frequency.dtype)
    return angle.cos(), angle.sin()


def run_adam(p: Tensor, g: Tensor, m: Tensor, v: Tensor, *scalars: float) -> None:
    rate, beta1, beta2, eps, step = scalars
    m.lerp_(g, 1 - beta1)
    v.mul_(beta2).addcmul_(g, g, value=1 - beta2)
    p.addcdiv_(m, (v.sqrt() / (1 - beta2**step) ** 0.5).add_(eps), value=-rate / (1 - beta1**step))


def clip_gradient(g: Tensor, limit: float) -> Tensor:
    norm = torch.linalg.vector_norm(g)
    g.mul_((limit / (norm + 1e-6)).clamp(max=1))
    return norm


def compute_stencil(x: Tensor) -> Tensor:
    return 0.25 * (x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:])


def compute_nbody(position: Tensor, mass: Tensor) -> Tensor:
    delta = position[:, None, :] - position[:, :, None]
    inverse = torch.rsqrt((delta * delta).sum(0) + 0.01)
    return (delta * (mass * inverse**3)).sum(-1)


def sum_bags(table: Tensor, ids: Tensor, offsets: Tensor) -> Tensor:
    return functional.embedding_bag(ids, table, offsets, mode="sum", include_last_offset=True)


def multiply_sparse(offsets: Tensor, columns: Tensor, values: Tensor, x: Tensor) -> Tensor:
    return (
        torch.sparse_csr_tensor(
            offsets, columns, values, (len(offsets) - 1, len(x)), check_invariants=False
        )
        @ x
    )


def generate_cases() -> Iterator[Case]:
    """Yields (file stem, kernel name, arguments, equivalent)."""
    for dtype, suffix in ((F32, ""), (BF16, "_bf16")):
        r = partial(make_random, dtype=dtype)
        bag_arguments = (r(20000, 128), torch.randint(20000, (16384,)), torch.arange(513) * 32)
        cases: list[Case] = [
            ("matmul", "matmul", (r(256, 256), r(256, 256)), torch.matmul),
            ("matmul", "linear", (r(256, 256), r(256, 256)), functional.linear),
            ("matmul", "matmul_ikj", (r(256, 256), r(256, 256)), torch.matmul),
            (
                "attention",
                "attention_decode",
                (r(8, 128), r(8, 1024, 128), r(8, 1024, 128)),
                lambda q, k, v: functional.scaled_dot_product_attention(
                    q[None, :, None], k[None], v[None]
                )[0, :, 0],
            ),
            (
                "cross_entropy",
                "cross_entropy",
                (r(32, 32000), torch.randint(32000, (32,))),
                functional.cross_entropy,
            ),
            ("online_softmax", "online_softmax", (r(128, 4096),), lambda x: x.softmax(-1)),
            ("activations", "gelu", (r(1 << 19),), functional.gelu),
            (
                "activations",
                "gelu_tanh",
                (r(1 << 19),),
                lambda x: functional.gelu(x, approximate="tanh"),
            ),
            (
                "activations",
                "swiglu",
                (r(1 << 19), r(1 << 19)),
                lambda gate, up: functional.silu(gate) * up,
            ),
            (
                "rope",
                "rope",
                (r(128, 32, 128), make_random(128, 64), make_random(128, 64)),
                compute_rope,
            ),
            ("rope", "rope_table", (1e4 ** -(torch.arange(64) / 64), 2048), compute_rope_table),
            (
                "adam",
                "adam",
                (
                    r(1 << 19),
                    r(1 << 19),
                    r(1 << 19),
                    r(1 << 19).abs(),
                    1e-3,
                    0.9,
                    0.999,
                    1e-8,
                    10.0,
                ),
                run_adam,
            ),
            ("gradient_norm", "clip_gradient", (r(1 << 19), 1.0), clip_gradient),
            ("transpose", "transpose", (r(1024, 1024),), lambda x: x.t().contiguous()),
            ("transpose", "transpose_tiled", (r(1024, 1024),), lambda x: x.t().contiguous()),
            ("stencil", "stencil", (r(700, 700),), compute_stencil),
            (
                "stencil",
                "stencil_clamped",
                (r(700, 700),),
                lambda x: compute_stencil(functional.pad(x[None], (1,) * 4, "replicate")[0]),
            ),
            (
                "convolution",
                "conv1d_depthwise",
                (r(256, 2048), r(256, 4)),
                lambda x, w: functional.conv1d(x[None], w[:, None], groups=len(x))[0],
            ),
            (
                "convolution",
                "conv2d",
                (r(32, 58, 58), r(32, 32, 3, 3)),
                lambda x, f: functional.conv2d(x[None], f)[0],
            ),
            (
                "convolution",
                "conv2d_flat",
                (r(32, 58, 58), r(32, 32, 3, 3)),
                lambda x, f: functional.conv2d(x[None], f)[0],
            ),
            (
                "convolution",
                "conv2d_padded",
                (r(32, 56, 56), r(32, 32, 3, 3)),
                lambda x, f: functional.conv2d(x[None], f, padding=1)[0],
            ),
            ("prefix_sum", "prefix_sum", (r(128, 4096),), lambda x: x.cumsum(-1)),
            ("top_k", "top_k", (r(8, 32000), 50), lambda x, k: x.topk(k).values),
            ("top_k", "top_k_sorted", (r(8, 32000), 50), lambda x, k: x.topk(k).values),
            ("top_k", "argmax", (r(8, 32000),), lambda x: x.argmax(-1)),
            ("embedding_bag", "embedding_bag", bag_arguments, sum_bags),
            ("embedding_bag", "embedding_bag_rows", bag_arguments, sum_bags),
            (
                "kmeans",
                "kmeans_assign",
                (r(4096, 32), r(64, 32)),
                lambda x, c: ((c * c).sum(1) - 2 * x @ c.t()).argmin(1),
            ),
        ]
        for stem, name, arguments, equivalent in cases:
            yield stem, name + suffix, arguments, equivalent
    weights = torch.randint(-127, 128, (2048, 2048), dtype=torch.int8)
    x = make_random(4, 2048, dtype=BF16)
    yield (
        "quantized_matvec",
        "matvec_bf16",
        (x, make_random(2048, 2048, dtype=BF16)),
        functional.linear,
    )
    yield (
        "quantized_matvec",
        "matvec_int8",
        (x, weights, make_random(2048, dtype=BF16)),
        (lambda x, w, s: x @ w.to(x.dtype).t() * s),
    )
    yield (
        "quantized_matvec",
        "matvec_w8a8",
        (weights[:4].clone(), weights),
        lambda x, w: x.float() @ w.float().t(),
    )
    yield "nbody", "nbody", (make_random(3, 1024), torch.rand(1024)), compute_nbody
    for row_length in (8, 128):
        row_count = (1 << 19) // row_length
        yield (
            "sparse_matvec",
            "sparse_matvec",
            (
                (torch.arange(row_count + 1) * row_length).int(),
                torch.randint(50000, (1 << 19,)).int(),
                make_random(1 << 19),
                make_random(50000),
            ),
            multiply_sparse,
        )
