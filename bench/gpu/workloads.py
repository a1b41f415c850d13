"""The kernels of bench/workloads on the device: their bits against the CPU's, and their times."""

import statistics
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from common import DEVICE, SOURCE, TARGET, check_same, measure_seconds, moved
from workload_cases import generate_cases

import allfold


def compile_both(stem: str) -> list[Any]:
    path = SOURCE / f"bench/workloads/{stem}.fold"
    return [allfold.compile_file(path, target) for target in (TARGET, "c")]


def main() -> None:
    torch.manual_seed(0)
    cases = [case for case in generate_cases() if DEVICE == "cuda" or case[0] == "adam"]
    stems = sorted({case[0] for case in cases})
    with ThreadPoolExecutor() as pool:
        modules = dict(zip(stems, pool.map(compile_both, stems), strict=True))
    ratios = []
    for stem, name, given, equivalent in cases:
        kernels = [getattr(module, name) for module in modules[stem]]
        arguments = [moved(given), moved(given, "cpu")]
        results = [kernel(*own) for kernel, own in zip(kernels, arguments, strict=True)]
        check_same(name, [results[0], arguments[0]], [results[1], arguments[1]])
        own, eager = (measure_seconds(f, *arguments[0]) for f in (kernels[0], equivalent))
        ratios.append(eager / own)
        print(f"{name:26}{own * 1e6:8.0f} us; eager {eager * 1e6:6.0f} us")
    mean = statistics.geometric_mean(ratios)
    print(f"{len(ratios)} kernels match; eager's time over ours: mean {mean:.2f}x")


if __name__ == "__main__":
    main()
