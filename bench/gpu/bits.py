"""Folds, collectives between threads and compiled kernels, on the device and on the CPU."""

import sys
from typing import Any

import torch
from common import DEVICE, SOURCE, TARGET, check_same, moved, on_threads, values

import allfold

IS_LARGE = sys.argv[2] == "large"
SHAPES = [(3, 129), (5, 2056), *([(1100, 4096), (2, 70001)] if IS_LARGE else [])]
NARROW_SHAPES = [(4099, 20), (2, 270001)]  # short rows share warps, and long ones are cut up


def check_folds() -> None:
    floats = [torch.float32, torch.bfloat16, *([torch.float16, torch.float64] * IS_LARGE)]
    for dtype in floats:
        for shape in SHAPES:
            given = [values(i, *shape, dtype=dtype) for i in range(10)]
            for each in given[0], given[8]:
                each[0, :3] = torch.tensor([torch.nan, torch.inf, torch.finfo(dtype).tiny / 4])
            results = []
            for *xs, residual, weights in (moved(given), moved(given, "cpu")):
                y = allfold.apply(xs[: 2 + shape[0] % 7], "sum", residual, weights[0])
                results.append([xs, y])
            check_same(("the fused fold", dtype, shape), *results)
    for dtype, op in [
        (torch.float32, "avg"),
        (torch.bfloat16, "min"),
        (torch.int8, "prod"),
        (torch.int64, "avg"),
    ]:
        given = [values(i, 4099, dtype=dtype) for i in range(7)]
        results = [moved(given), moved(given, "cpu")]
        for xs in results:
            allfold.apply(xs, op)
        check_same((op, dtype), *results)


def collectives(comm: allfold.Communicator, device: str, shape: tuple[int, int]) -> list[Any]:
    x, other = moved([values(comm.rank + 9 * i, *shape) for i in range(2)], device)
    residual, weight = moved([values(30, *shape), values(31, shape[1])], device)
    parts = x.new_empty(comm.size, *shape)
    y = comm.allreduce(x, residual=residual, weight=weight, equal_on_all_ranks=True)
    comm.start.allgather(other, parts).wait()
    comm.allreduce([x, other], "avg")
    comm.alltoall(parts)
    comm.reduce_scatter(parts, other)
    accumulator = allfold.Accumulator(x)
    for each in (x, other, y):
        accumulator.add(each)
    comm.stream_ordered.allreduce(accumulator, out=x)
    y = comm.stream_ordered.allreduce(x, residual=residual, weight=weight)
    comm.stream_ordered.allgather(y, parts)
    comm.stream_ordered.reduce_scatter(parts, x)
    comm.synchronize()
    target = TARGET if device == DEVICE else "c"
    m = allfold.compile_file(SOURCE / "examples/kernels/add_norm.fold", target, comm=comm)
    return [m.add_norm(other, weight, 1e-5, residual), residual, x, y, parts, other]


def check_threads() -> None:
    for shape in SHAPES[1:3]:
        results = [on_threads(3, lambda comm: collectives(comm, d, shape)) for d in (DEVICE, "cpu")]  # noqa: B023
        check_same(("threads", shape), *results)


def check_kernels() -> None:
    paths = [*SOURCE.glob("examples/kernels/*.fold"), *SOURCE.glob("examples/mlir/*.mlir")]
    paths = [path for path in paths if path.stem not in ("layer", "add_norm")]
    kernels: list[dict[tuple[str, str], Any]] = [{}, {}]
    for path in [*paths, SOURCE / "bench/kernels.fold"]:
        for found, target in zip(kernels, (TARGET, "c"), strict=True):
            found |= {
                (path.stem, name): f for name, f in vars(allfold.compile_file(path, target)).items()
            }
    for m, n in SHAPES + NARROW_SHAPES:
        x, w, keys = values(1, m, n), values(2, n), values(3, m * n, dtype=torch.int32)
        calls: dict[str, list[Any]] = {
            "histogram": [keys & 7, torch.zeros(8, dtype=torch.int32)],
            "mirror": [values(1, m, 256)],
            "outer": [x[None], w[:33]],
            "smooth": [w, 3],
            "sum_and_max": [keys],
            "medians": [x[:, :300].contiguous()],
            "dot": [w, x[0]],
            "layer_norm": [x, w, x[0]],
        }
        calls |= {name: [x.reshape(-1)] for name in ("stages", "total", "variance")}
        calls |= {name: [x, w] for name in ("rms_norm", "matrix_vector")}
        for key in kernels[0]:
            given = (
                [values(1, 3, 5000), torch.zeros(3)]
                if key[0] == "row_sums"
                else calls.get(key[1], [x])
            )
            arguments = [moved(given), moved(given, "cpu")]
            results = [found[key](*own) for found, own in zip(kernels, arguments, strict=True)]
            check_same((key, m, n), [results[0], arguments[0]], [results[1], arguments[1]])


def check_wrapping() -> None:
    for size, dtype in {8: torch.int8, 16: torch.int16, 32: torch.int32}.items():
        text = f"""kernel k(x: i{size}[n], out y: i{size}[2, n]) {{
            for i < n across lanes {{ y[0, i] = -x[i] / 3; y[1, i] = abs(x[i]) / 3; }} }}"""
        x = torch.tensor([torch.iinfo(dtype).min, torch.iinfo(dtype).max, -7], dtype=dtype)
        wanted = torch.stack([-x, x.abs()]).div(3, rounding_mode="trunc")
        check_same(("wrapping", dtype), allfold.compile(text, TARGET).k(moved(x)), wanted)


for check in (check_folds, check_threads, check_kernels, check_wrapping):
    check()
    print(check.__name__.removeprefix("check_"), "match", flush=True)
