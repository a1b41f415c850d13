"""`make gpu-check`: a GPU's bits against the CPU's, and its speed beside PyTorch. Each part is a
group of processes with a timeout. The correctness parts run concurrently, and the timed ones alone.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

SCRIPT_DIRECTORY = Path(__file__).parent
TIMEOUT_SECONDS = 150


class Part(NamedTuple):
    name: str
    commands: list[list[str]]
    is_timed: bool = False


def run_part(part: Part) -> bool:
    start = time.monotonic()
    with tempfile.TemporaryFile("w+") as log:
        processes = [subprocess.Popen(each, stdout=log, stderr=log) for each in part.commands]
        try:
            deadline = start + TIMEOUT_SECONDS
            codes = [each.wait(max(deadline - time.monotonic(), 0.1)) for each in processes]
            outcome = f"FAILED with exit codes {codes}" if any(codes) else "passed"
        except subprocess.TimeoutExpired:
            outcome = "FAILED by timeout"
        for each in processes:
            each.kill()
            each.wait()
        log.seek(0)
        elapsed = time.monotonic() - start
        print(f"== {part.name}: {outcome}, in {elapsed:.0f} s\n{log.read()}", flush=True)
    return outcome == "passed"


def list_parts(device: str, store_directory: str) -> list[Part]:
    def make_command(script: str, *arguments: object) -> list[str]:
        path = SCRIPT_DIRECTORY / f"{script}.py"
        return [sys.executable, "-B", "-u", str(path), device, *map(str, arguments)]

    def make_job(script: str, size: int) -> list[list[str]]:
        return [make_command(script, rank, size, store_directory) for rank in range(size)]

    parts = [
        Part("bits", [make_command("bits", "large")]),
        Part("backend", make_job("backend", 3)),
    ]
    if device == "cuda":
        search_path = os.environ["PATH"] + ":/usr/local/cuda/bin"
        sanitizer = shutil.which("compute-sanitizer", path=search_path)
        if not sanitizer:
            sys.exit("compute-sanitizer is not on the PATH")
        for tool in ("memcheck", "racecheck"):
            prefix = [sanitizer, f"--tool={tool}", "--error-exitcode=1", "--report-api-errors=no"]
            parts.append(Part(tool, [prefix + make_command("bits", "small")]))
        parts.append(Part("graphs", [make_command("graphs")], is_timed=True))
    return [
        *parts,
        Part("backend_speed", make_job("backend_speed", 2), is_timed=True),
        Part("workloads", [make_command("workloads")], is_timed=True),
        Part("speed", [make_command("speed")], is_timed=True),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--rehearse", action="store_true", help="run on the CPU, which checks only this program"
    )
    parser.add_argument("names", nargs="*", help="the parts to run; the default is all")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as store_directory:
        parts = list_parts("cpu" if options.rehearse else "cuda", store_directory)
        if unknown := set(options.names) - {part.name for part in parts}:
            parser.error(f"unknown parts {sorted(unknown)}: use {[part.name for part in parts]}")
        parts = [part for part in parts if part.name in options.names or not options.names]
        with ThreadPoolExecutor(max(len(os.sched_getaffinity(0)) // 2, 1)) as pool:
            results = list(pool.map(run_part, [part for part in parts if not part.is_timed]))
        results += [run_part(part) for part in parts if part.is_timed]
    print(f"{sum(results)} passed, {len(results) - sum(results)} failed")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
