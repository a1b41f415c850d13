"""The comparisons. Each suite yields tables, and prints their rows as it goes."""

import statistics
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from cases import Case, Epilogue, Kind, Op, Type, element_bytes
from contenders import MPIS, PEERS, Contender, started

K, M = 2**10, 2**20
SIZES = [8, 36, 256, 1000, 4 * K, 6000, 16 * K, 40_000, 64 * K, 256 * K, 700_004, M, 4 * M]
SIZES += [10_000_000, 16 * M, 64 * M]
TCP_PEERS = ("openmpi", "gloo")
ROOTED = (Kind.REDUCE, Kind.BROADCAST, Kind.GATHER, Kind.SCATTER)

# A peer that takes this long, and ten times the best one's time, is not asked for larger sizes.
HOPELESS_MICROSECONDS = 50_000

Entries = dict[str, tuple[Contender, Case]]


@dataclass
class Row:
    label: str
    size: int
    times: dict[str, float]  # microseconds: the median over the rounds
    ratios: dict[str, float]  # the median of the rounds' ratios
    hop: float = 0  # see Contender.hop
    counted: bool = True


@dataclass
class Table:
    title: str
    rows: list[Row] = field(default_factory=list)

    def add(self, row: Row) -> None:
        if not self.rows:
            print(f"\n{self.title}{' (microseconds)' if row.times else ''}")
            headings = [*row.times, *row.ratios, "hop (ns)"]
            print(" " * 12 + "".join(f"{name:>11}" for name in headings))
        self.rows.append(row)
        cells = [
            f"{row.times[n]:11.2f}" if n in row.times else f"{'-':>11}" for n in self.rows[0].times
        ]
        cells += [f"{ratio:10.2f}x" for ratio in row.ratios.values()]
        cells += [f"{row.hop:11.0f}"]
        print(
            f"{row.label:>12}{''.join(cells)}{'' if row.counted else '  (not counted)'}", flush=True
        )

    def summary(self) -> Iterator[str]:
        rows = [row for row in self.rows if row.counted]
        for name in rows[0].ratios:
            ratios = {row.label: row.ratios[name] for row in rows}
            low, high = min(ratios, key=ratios.__getitem__), max(ratios, key=ratios.__getitem__)
            yield (
                f"{self.title}, {name}: mean {statistics.geometric_mean(ratios.values()):.2f}x, "
                f"least {ratios[low]:.2f}x ({low}), most {ratios[high]:.2f}x ({high}), "
                f"hop {statistics.median(row.hop for row in rows):.0f} ns"
            )


@dataclass
class Bench:
    build: Path
    rounds: int

    def measure(
        self, label: str, size: int, entries: Entries, ratios: dict[str, tuple[Iterable[str], str]]
    ) -> Row:
        """`ratios` maps a heading to (rivals, own): the best rival's time over the own time.

        The machine's speed drifts, so only times from the same round are divided. The best rival
        is the one whose median ratio is lowest."""
        names = list(entries)
        times: dict[str, list[float]] = {name: [] for name in names}
        hops = []
        for turn in range(self.rounds):
            hops.append(entries[names[-1]][0].hop())
            for name in names if turn % 2 else reversed(names):
                contender, case = entries[name]
                times[name].append(contender.round(case))

        def ratio(rival: str, own: str) -> float:
            return statistics.median(a / b for a, b in zip(times[rival], times[own], strict=True))

        return Row(
            label,
            size,
            {name: statistics.median(times[name]) for name in names},
            {key: min(ratio(r, own) for r in rivals) for key, (rivals, own) in ratios.items()},
            statistics.median(hops),
        )


def size_label(size: int) -> str:
    for unit, name in [(M, "MiB"), (K, "KiB")]:
        if size and size % unit == 0:
            return f"{size // unit} {name}"
    return f"{size} B"


def against_peers(
    bench: Bench,
    title: str,
    group: dict[str, Contender],
    base: Case,
    sizes: list[int],
    *,
    no_copy: bool = True,
    own: str = "allfold",
) -> Table:
    table = Table(title)
    peers = [name for name in group if name != own]
    for size in sizes:
        case = replace(base, count=size // 4)
        entries = {name: (group[name], case) for name in [*peers, own]}
        ratios: dict[str, tuple[Iterable[str], str]] = {"ordinary": (peers, own)}
        if no_copy:
            entries["+alloc"] = (group["allfold"], replace(case, no_copy=True))
            ratios["alloc"] = (peers, "+alloc")
        row = bench.measure(size_label(size), size, entries, ratios)
        row.counted = base.kind not in ROOTED or size >= 4 * K
        table.add(row)
        best = min(row.times[name] for name in peers)
        peers = [name for name in peers if row.times[name] < max(10 * best, HOPELESS_MICROSECONDS)]
    return table


def allreduce(bench: Bench) -> Iterator[Table]:
    with started(bench.build, (*PEERS, "allfold"), 2) as group:
        yield against_peers(bench, "allreduce, 2 ranks", group, Case(), SIZES)


def crowded(bench: Bench) -> Iterator[Table]:
    for ranks in (3, 4, 8):
        with started(bench.build, (*PEERS, "allfold"), ranks) as group:
            title = f"allreduce, {ranks} ranks on 2 cores"
            yield against_peers(bench, title, group, Case(), SIZES, no_copy=False)


def tcp(bench: Bench) -> Iterator[Table]:
    for ranks in (2, 4, 7):
        with started(bench.build, (*TCP_PEERS, "allfold"), ranks, tcp=True) as group:
            title = f"allreduce over TCP, {ranks} ranks"
            yield against_peers(bench, title, group, Case(), SIZES, no_copy=False)


def tcp_family(bench: Bench) -> Iterator[Table]:
    sizes = [8, 1000, 16 * K, 256 * K, 5_000_000]
    for ranks in (2, 4):
        with started(bench.build, (*TCP_PEERS, "allfold"), ranks, tcp=True) as group:
            for kind in list(Kind)[1:]:
                if kind == Kind.SENDRECV and ranks > 2:
                    continue
                title = f"{kind.name.lower()} over TCP, {ranks} ranks"
                case = Case(kind, in_place=kind == Kind.BROADCAST)
                own_sizes = [0] if kind == Kind.BARRIER else sizes
                yield against_peers(bench, title, group, case, own_sizes, no_copy=False)


def types(bench: Bench) -> Iterator[Table]:
    """Each pair's time over that of the f32 sum of the same bytes; here lower is better."""
    table = Table("other types over the f32 sum")
    sizes = [64 * K, M, 16 * M]
    with started(bench.build, ("allfold",), 2) as group:
        own = group["allfold"]
        for type_ in Type:
            is_float = type_ <= Type.BF16
            for op in Op:
                if (is_float and op > Op.AVG) or (type_ == Type.BOOL and op == Op.AVG):
                    continue
                row = Row(f"{type_.name} {op.name}".lower(), 0, {}, {})
                for size, no_copy in [
                    (size, no_copy) for no_copy in (False, True) for size in sizes
                ]:
                    plain = Case(count=size // 4, no_copy=no_copy)
                    other = replace(plain, type=type_, op=op, count=size // element_bytes(type_))
                    heading = size_label(size) + "+" * no_copy
                    entries = {"f32": (own, plain), "other": (own, other)}
                    cell = bench.measure("", size, entries, {heading: (["other"], "f32")})
                    row.ratios |= cell.ratios
                    row.hop = cell.hop
                row.counted = is_float or type_ == Type.BOOL or op not in (Op.PROD, Op.AVG)
                table.add(row)
    yield table


def family(bench: Bench) -> Iterator[Table]:
    """A size is one rank's part. Calls are out of place, but for the broadcast."""
    sizes = [8, 256, 1000, 4 * K, 16 * K, 40_000, 256 * K, M, 5_000_000, 32 * M]
    with started(bench.build, (*PEERS, "allfold"), 2) as group:
        for kind in list(Kind)[1:]:
            case = Case(kind, in_place=kind == Kind.BROADCAST)
            own_sizes = [0] if kind == Kind.BARRIER else sizes
            yield against_peers(bench, f"{kind.name.lower()}, 2 ranks", group, case, own_sizes)
        del group["gloo"]
        title = "non-blocking allreduce, 2 ranks"
        yield against_peers(bench, title, group, Case(nonblocking=True), sizes)


def fused(bench: Bench) -> Iterator[Table]:
    """All-reduce, residual add and RMSNorm. The MPIs are followed by Allfold's own epilogue."""
    shapes = [(1, 2880), (1, 8192), (3, 5120), (16, 4096), (64, 2880), (64, 8192), (300, 5120)]
    shapes += [(2048, 2880), (2048, 8192)]
    with started(bench.build, (*MPIS, "allfold"), 2) as group:
        own = group["allfold"]
        for type_, no_copy in [(t, n) for t in (Type.F32, Type.BF16) for n in (False, True)]:
            table = Table(f"fused norm, {type_.name.lower()}{', alloc' * no_copy}, 2 ranks")
            rivals = MPIS if type_ == Type.F32 else ()
            for rows, columns in shapes:
                case = Case(
                    type=type_, count=rows * columns, columns=columns, epilogue=Epilogue.UNFUSED
                )
                entries = {name: (group[name], case) for name in rivals}
                for name, epilogue in [
                    ("unfused", Epilogue.UNFUSED),
                    ("fused", Epilogue.FUSED),
                    ("own", Epilogue.FUSED_OWN),
                ]:
                    entries[name] = (own, replace(case, epilogue=epilogue, no_copy=no_copy))
                ratios: dict[str, tuple[Iterable[str], str]] = {
                    "vs unfused": (["unfused"], "fused"),
                    "own vs unf": (["unfused"], "own"),
                }
                ratios |= {"vs MPI": (rivals, "fused")} if rivals else {}
                size = case.count * element_bytes(type_)
                table.add(bench.measure(f"{rows}x{columns}", size, entries, ratios))
            yield table


def torch(bench: Bench) -> Iterator[Table]:
    for is_tcp in (False, True):
        with started(bench.build, ("gloo", "torch"), 2, tcp=is_tcp) as group:
            title = f"dist.all_reduce{' over TCP' * is_tcp}, 2 ranks"
            yield against_peers(bench, title, group, Case(), SIZES, no_copy=False, own="torch")


def torch_family(bench: Bench) -> Iterator[Table]:
    with started(bench.build, ("gloo", "torch"), 2) as group:
        for kind in list(Kind)[1:]:
            title = f"torch.distributed {kind.name.lower()}, 2 ranks"
            case = Case(kind, in_place=kind == Kind.BROADCAST)
            sizes = [0] if kind == Kind.BARRIER else [8, 4 * K, 40_000, M, 10_000_000]
            yield against_peers(bench, title, group, case, sizes, no_copy=False, own="torch")


def mpi(bench: Bench) -> Iterator[Table]:
    """An Open MPI program with the interposer, beside itself without it, and beside the C API."""
    table = Table("MPI_Allreduce, preloaded, 2 ranks")
    with started(bench.build, ("openmpi", "preloaded", "allfold"), 2) as group:
        for size in SIZES:
            entries = {name: (group[name], Case(count=size // 4)) for name in group}
            ratios: dict[str, tuple[Iterable[str], str]] = {
                "gain": (["openmpi"], "preloaded"),
                "over C": (["preloaded"], "allfold"),
            }
            table.add(bench.measure(size_label(size), size, entries, ratios))
    yield table


SUITES: dict[str, Callable[[Bench], Iterator[Table]]] = {
    suite.__name__: suite
    for suite in (
        allreduce,
        crowded,
        types,
        family,
        fused,
        tcp,
        tcp_family,
        torch,
        torch_family,
        mpi,
    )
}
