"""Runs PyTorch's own backend-neutral tests on Gloo and on Allfold, and compares the outcomes.

Most of them skip any back end that they do not know. So both runs are told that it is Gloo, and in
the second, each group that asks for Gloo gets Allfold. The collectives' tests do not look for
profiler events, which they know by Gloo's names."""

import collections
import multiprocessing
import os
import sys
import unittest

os.environ.update(BACKEND="gloo", WORLD_SIZE="3", GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")

import torch
import torch._dynamo
from torch.distributed import distributed_c10d as c10d
from torch.testing._internal import common_distributed, common_utils
from torch.testing._internal.distributed import distributed_test

import allfold.torch  # noqa: F401

make_group = c10d._new_process_group_helper


def make_allfold_group(size, rank, ranks, backend, *arguments, **options):
    group, store = make_group(size, rank, ranks, "allfold", *arguments, **options)
    if store is not None:
        c10d._world.pg_map[group] = (backend, store)
    return group, store


class Suite(distributed_test.TestDistBackend, distributed_test.DistributedTest._DistTestBase):
    def setUp(self):
        super().setUp()
        self._start_processes(multiprocessing.get_context("fork").Process)

    def call_dist_op(self, *arguments, **options):
        return super().call_dist_op(*arguments, **options | {"expect_event": False})


def outcome(name, backend):
    c10d._new_process_group_helper = make_group if backend == "gloo" else make_allfold_group
    result = unittest.TestResult()
    unittest.TestSuite([Suite(name)]).run(result)
    for _, text in result.errors + result.failures:
        print(f"{name} on {backend}:\n{text}", file=sys.stderr)
    return "skips" if result.skipped else "passes" if result.wasSuccessful() else "fails"


def main(names):
    common_utils.SEED = 1234
    common_distributed.TIMEOUT_DEFAULT = 60
    counts = collections.Counter()
    for name in names or unittest.defaultTestLoader.getTestCaseNames(Suite):
        on_gloo = outcome(name, "gloo")
        on_allfold = "skips" if on_gloo == "skips" else outcome(name, "allfold")
        counts[on_gloo, on_allfold] += 1
        if on_gloo != "skips":
            print(f"{name}: gloo {on_gloo}, allfold {on_allfold}", flush=True)
    print(f"PyTorch {torch.__version__}")
    for (on_gloo, on_allfold), count in sorted(counts.items()):
        print(f"{count:4}: gloo {on_gloo}, allfold {on_allfold}")


if __name__ == "__main__":
    main(sys.argv[1:])
