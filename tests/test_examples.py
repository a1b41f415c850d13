"""Every example runs by the command in its first comment, and prints what it should."""

import re
import shlex
import unittest

from tool import BUILD, SOURCE, TOOL, run

OUTPUTS = {
    "allreduce": "".join(
        f"4 ranks, {n:7} elements: the first sum is 1.2833333, and the last 1.2833333\n"
        for n in (1, 2**11, 2**22)
    ),
    "fused_norm": "h = 4, y = 0.5; the unfused calls give the same bits\n",
    "accumulate": "8 micro-batches on 2 ranks give the bits of one rank with all 8\n",
    "family": "root got 0 10 11 20 21 22\nrank 0 heard from 2 ranks during a barrier\n",
    "survive": "allreduce (call 6): rank 2 has died or exited\n"
    "3 ranks finished with a sum of 500500\n",
    "threads": "4 thread ranks: 10\none rank, 3 threads, 2 buffers: 3 and 3\n",
}
ERRORS = {"survive": "allfold: rank 2 was ended by signal 9 (Killed)\n"}


class Examples(unittest.TestCase):
    def test_each(self):
        sources = sorted((SOURCE / "examples").glob("*.c"))
        sources.remove(SOURCE / "examples/gpu.c")  # which make test-devices runs
        self.assertEqual({source.stem for source in sources}, set(OUTPUTS))
        for source in sources:
            words = shlex.split(re.search(r"\*     (.*build/examples.*)", source.read_text())[1])
            command = [TOOL if w == "allfold" else w.replace("build/", f"{BUILD}/") for w in words]
            result = run(*command)
            self.assertEqual((result.returncode, result.stderr), (0, ERRORS.get(source.stem, "")))
            self.assertEqual(result.stdout, OUTPUTS[source.stem])
