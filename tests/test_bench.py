"""`allfold bench`: its options, its columns and its check of the results. No time is judged."""

import json
import unittest

from tool import TOOL, allfold

QUICK = ["-n", "2", "-w", "0"]
COLLECTIVES = ["allreduce", "reduce", "reduce_scatter", "allgather", "broadcast"]
COLLECTIVES += ["gather", "scatter", "alltoall", "barrier", "sendrecv"]


class Bench(unittest.TestCase):
    def results(self, *options):
        result = allfold("bench", *QUICK, "--json", "-", *options)
        self.assertEqual(result.returncode, 0, result.stderr)
        rows = json.loads(result.stdout)["results"]
        self.assertTrue(rows)
        for row in rows:
            self.assertEqual((row["in_place"]["wrong"], row["out_of_place"]["wrong"]), (0, 0))
        return rows

    def test_the_columns_of_nccl_tests(self):
        result = allfold(
            *("run", "-n", 4, TOOL, "bench", *QUICK, "-b", "1k", "-e", "1MiB", "-f", 32, "-c", 0),
            *("-d", "Half", "-o", "MAX"),
        )
        self.assertRegex(
            result.stdout, r"size +count +type +redop +root( +time +algbw +busbw +#wrong){2}"
        )
        rows = [line.split() for line in result.stdout.splitlines() if line[0] != "#"]
        self.assertEqual(
            [row[:5] + row[8::4] for row in rows],
            [
                [str(size), str(size // 2), "f16", "max", "-1", "N/A", "N/A"]
                for size in (2**10, 2**15, 2**20)
            ],
        )

    def test_bandwidths_follow_from_the_time(self):
        for collective, factor in [("allreduce", 1.5), ("all-gather", 0.75), ("broadcast", 1)]:
            (row,) = self.results("-g", 4, "-b", "1.5M", "-e", "1.5M", "--collective", collective)
            timing = row["in_place"]
            self.assertEqual(row["size"], 3 << 19)
            self.assertAlmostEqual(timing["algbw"] * timing["time_us"] * 1e3 / row["size"], 1, 3)
            self.assertAlmostEqual(timing["busbw"] / timing["algbw"], factor, 3)

    def test_every_type_and_operator(self):
        rows = self.results("-g", 3, "-b", "64K", "-e", "64K", "-d", "all", "-o", "all")
        self.assertEqual(len(rows), 4 * 5 + 8 * 8 + 7)

    def test_every_collective_and_option(self):
        sizes = ["-g", 3, "-r", 1, "-b", 100, "-e", "1M", "-f", 100]
        for collective in COLLECTIVES:
            self.results(*sizes, "--collective", collective)
            self.results(*sizes, "--collective", collective, "--alloc", "--nonblocking")
        self.results(*sizes, "--collective", "alltoall", "--uneven")
        self.results(*sizes, "--inputs", 3, "--threads", 2, "-d", "bf16")
        self.results(*sizes, "--inputs", 7, "--accumulate", "--collective", "reduce_scatter")
        self.results(*sizes, "--out-type", "bf16", "--thread-ranks")
        for mode in ["fused", "own", "unfused"]:
            self.results(*sizes, "--epilogue", mode, "--columns", 1000, "-d", "all")

    def test_mistakes_are_named(self):
        for options, status, text in [
            (["-b", "1X"], 2, '-b is "1X"'),
            (["-b", "2K", "-e", "1K"], 2, "above -e"),
            (["-d", "f8"], 2, 'no type "f8"'),
            (["-o", "xor"], 2, "xor has no meaning for f32"),
            (["--uneven"], 2, "no uneven form"),
            (["--collective", "reduce", "-r", "2"], 1, "root is 2"),
            (["--json", "/no/such/folder/out.json"], 1, "cannot write /no/such/folder/out.json"),
        ]:
            result = allfold("bench", "-e", "4K", *options)
            self.assertEqual(result.returncode, status)
            self.assertIn(text, result.stderr)
