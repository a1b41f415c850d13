"""Looks for cliffs: sizes at which a call takes much longer than its neighbours say it should.

Each form of each collective runs through `allfold bench`, at sizes a factor of about 1.4 apart."""

import itertools
import json
import os
import subprocess
import sys
from collections.abc import Iterator

KINDS = "allreduce reduce reduce_scatter allgather broadcast gather scatter alltoall sendrecv"
FORMS = [
    *(f"--collective {kind}" for kind in KINDS.split()),
    "--alloc",
    "--nonblocking",
    "--datatype bf16",
    "--inputs 3",
    "--epilogue fused --columns 72",
    "--collective alltoall --uneven",
]
TRIES = 3


def measure(tool: str, link: str, ranks: int, form: str) -> dict[int, float]:
    """The least of the tries' times, since noise only adds."""
    times: dict[int, float] = {}
    warm = 32 if "sendrecv" in form else 2  # until each cell of the inbox has been touched
    for first in (1024, 1452) * TRIES:
        command = [
            tool,
            "bench",
            *f"-g {ranks} -b {first} -e 6M -n 7 -w {warm} -J - {form}".split(),
        ]
        done = subprocess.run(
            command, env=os.environ | {"ALLFOLD_LINK": link}, capture_output=True, text=True
        )
        if done.returncode:
            sys.exit(f"{' '.join(command)}:\n{done.stderr}")
        for row in json.loads(done.stdout)["results"]:
            time = row["out_of_place"]["time_us"]
            times[row["size"]] = min(time, times.get(row["size"], time))
    return times


def cliffs(times: dict[int, float]) -> Iterator[tuple[float, str]]:
    """By how much a size is slower than the next larger one, or than the last one in proportion."""
    for (small, before), (large, after) in itertools.pairwise(sorted(times.items())):
        where = f"{before:.1f} us at {small} B, {after:.1f} at {large}"
        yield max(before / after, after / before * small / large), where


def main(tool: str) -> None:
    for link, ranks in [("shm", 2), ("shm", 5), ("shm", 16), ("tcp", 2), ("tcp", 7)]:
        print(f"\nThe worst step between sizes: {link}, {ranks} ranks")
        for form in FORMS:
            factor, where = max(cliffs(measure(tool, link, ranks, form)))
            print(f"{form:32}{factor:5.2f}x  {where}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
