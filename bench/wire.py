"""Times all-reduces on links shaped to 1 Gbit/s, and a partition. Run it by `make bench`."""

import json
import sys
import time
from contextlib import closing
from pathlib import Path

from cluster import Cluster, ip, start_ranks

# A full frame of 1,514 bytes has 1,448 of TCP payload.
PAYLOAD_BYTES_PER_SECOND = 125e6 * 1448 / 1514
LAYOUTS = [(1, 1), (1, 1, 1), (1, 1, 1, 1), (2, 2), (4, 4)]


def time_partition(tool: Path) -> None:
    with closing(Cluster()) as cluster:
        a, b, c = cluster.lan(3)
        ranks = start_ranks(
            [a, a, a, b, b, c, c], [tool, "bench", "-b", "1M", "-e", "1M", "-n", 100000]
        )
        time.sleep(2)
        ip(f"link set {c.name}-eth0 nomaster")
        began = time.monotonic()
        for rank in ranks:
            if "at 10.0.0." not in (output := rank.communicate(timeout=600)[0]):
                raise RuntimeError(output)
        print(f"\nfrom a partition to the error on all 7 ranks: {time.monotonic() - began:.1f} s")


def time_shaped_links(tool: Path) -> None:
    print("\nallreduce on 1 Gbit/s links: the wire's least time over Allfold's")
    print(f"{'ranks on hosts':>16}{'4 MiB':>10}{'16 MiB':>10}{'64 MiB':>10}")
    for layout in LAYOUTS:
        with closing(Cluster()) as cluster:
            hosts = cluster.lan(len(layout), rate="1gbit")
            seats = [host for host, ranks in zip(hosts, layout, strict=True) for _ in range(ranks)]
            options = ["-b4M", "-e64M", "-f4", "-n7", "-w1", "--json=/run/wire.json"]
            for rank in start_ranks(seats, [tool, "bench", *options]):
                output = rank.communicate(timeout=600)[0]
                if rank.returncode:
                    raise RuntimeError(output)
        line = f"{' + '.join(map(str, layout)):>16}"
        for row in json.loads(Path("/run/wire.json").read_text())["results"]:
            least = 2 * (len(hosts) - 1) / len(hosts) * row["size"] / PAYLOAD_BYTES_PER_SECOND
            line += f"{least / (row['in_place']['time_us'] * 1e-6):10.1%}"
        print(line, flush=True)


if __name__ == "__main__":
    time_shaped_links(Path(sys.argv[1]) / "allfold")
    time_partition(Path(sys.argv[1]) / "allfold")
