"""Kernels across ranks beside the library's calls, and from MLIR beside the language.

`allfold run` starts it."""

import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import allfold

EXAMPLES = Path(__file__).parent.parent / "examples"
TWINS = """
kernel row_sums(x: f32[3, 5000], inout sums: f32[3]) {
  for r < 3 across blocks { sums[r] = fold(+) c < 5000 { x[r, c] }; }
}
kernel sum_and_max(x: i32[n]) -> (i32, i32) {
  return (100 + fold(+) i < (n + 1) / 2 { x[2 * i] }, fold(max) i < (n + 1) / 2 { x[2 * i] });
}
"""
comm = allfold.init()


def compare(label: str, size: int, own: Callable[[], object], other: Callable[[], object]) -> None:
    def microseconds(call: Callable[[], object]) -> float:
        calls = max(1, 2_000_000 // (size + 10_000))
        comm.barrier()
        began = time.perf_counter()
        for _ in range(calls):
            call()
        return (time.perf_counter() - began) / calls * 1e6

    rounds = [(microseconds(own), microseconds(other)) for _ in range(21)]
    times = "".join(f"{statistics.median(each):10.2f}" for each in zip(*rounds, strict=True))
    if comm.rank == 0:
        print(f"{label:36}{times}{statistics.median(a / b for a, b in rounds):8.2f}")


def compare_add_norm(kernel: Callable[..., object], shape: tuple[int, int]) -> None:
    part, h, y, total = (np.full(shape, 1e-3, "f") for _ in range(4))
    weight = np.ones(shape[1], "f")

    def unfused() -> None:
        comm.allreduce(part, out=total)
        allfold.apply(total, residual=h, weight=weight, out=h, normed=y)

    compare(
        f"add_norm {shape}, unfused",
        part.size,
        partial(kernel, part, weight, 1e-6, h, y=y),
        unfused,
    )


def main() -> None:
    if comm.rank == 0:
        print("\nA kernel's time, the other's (microseconds), and the first over the second")
    add_norm = allfold.compile_file(
        EXAMPLES / "kernels/add_norm.fold", threads=1, comm=comm
    ).add_norm
    for shape in [(1, 4096), (16, 4096), (300, 5120), (2048, 8192)]:
        compare_add_norm(add_norm, shape)
    twins = allfold.compile(TWINS, threads=1)
    for name, arguments in [
        ("row_sums", (np.ones((3, 5000), "f"), np.ones(3, "f"))),
        ("sum_and_max", (np.ones(10**6, "i"),)),
    ]:
        imported = allfold.compile_file(EXAMPLES / f"mlir/{name}.mlir", threads=1)
        own, twin = (partial(getattr(module, name), *arguments) for module in (imported, twins))
        compare(f"{name}.mlir, the language", arguments[0].size, own, twin)


if __name__ == "__main__":
    main()
