"""Times Allfold beside Open MPI, MPICH, Intel MPI and Gloo on two cores. Run it by `make bench`."""

import argparse
import json
import math
import os
import re
from dataclasses import asdict
from pathlib import Path

from contenders import PACKAGES, PEERS, version
from suites import SUITES, Bench, Table, size_label


def plot(table: Table, machine: str, path: Path) -> None:
    from matplotlib.figure import Figure  # the other suites run without it

    titles = {name: package[0] for name, package in PACKAGES.items()}
    titles |= {"allfold": "Allfold", "+alloc": "Allfold, allfold_alloc buffers"}
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    figure.suptitle(f"f32 sum, in place, 2 ranks, {machine}")
    times, gains = figure.subplots(1, 2)
    sizes = [row.size for row in table.rows]
    colors = {"allfold": "crimson", "+alloc": "darkorange"}
    for name, grey in zip(table.rows[0].times, ["C0", "C2", "C4", "C7", "k", "k"], strict=False):
        series = [row.times.get(name, math.nan) for row in table.rows]
        times.loglog(sizes, series, ".-", label=titles[name], color=colors.get(name, grey))
    for name, color in zip(table.rows[0].ratios, colors.values(), strict=True):
        gains.semilogx(sizes, [row.ratios[name] for row in table.rows], ".-", color=color)
    gains.axhline(1, color="grey")
    gains.set(ylabel="best peer's time / Allfold's", ylim=(0, None))
    times.set(ylabel="microseconds")
    figure.legend(loc="outside lower center", ncols=6, frameon=False)
    ticks = [2**power for power in range(3, 27, 4)] + [2**26]
    for axes in (times, gains):
        axes.set_xticks(ticks, [size_label(tick) for tick in ticks])
        axes.minorticks_off()
        axes.grid(alpha=0.3)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"of {', '.join(SUITES)}; the default is all")
    parser.add_argument("--build", type=Path, default=Path("build"), help="the build folder")
    parser.add_argument("--rounds", type=int, default=9, help="interleaved rounds for each size")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"there is no suite {', '.join(sorted(unknown))}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")

    build = options.build.resolve()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    machine = model[1] if model else os.uname().machine
    peers = [version(build, peer) for peer in PEERS]
    print(f"{machine}; {'; '.join(peers)}")

    bench = Bench(build, options.rounds)
    tables = [table for name in options.suites or SUITES for table in SUITES[name](bench)]
    print("", *(line for table in tables for line in table.summary()), sep="\n")

    results = build / "bench" / "results.json"
    document = {"machine": machine, "peers": peers, "tables": [asdict(table) for table in tables]}
    results.write_text(json.dumps(document, indent=1) + "\n")
    print(f"\nWrote {results}")
    for table in tables:
        if table.title == "allreduce, 2 ranks":
            plot(table, machine, results.with_name("allreduce.png"))
            print(f"Wrote {results.with_name('allreduce.png')}")


if __name__ == "__main__":
    main()
