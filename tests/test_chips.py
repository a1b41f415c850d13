"""Kernels that were compiled ahead of time bring no runtime, and give the same bits anywhere."""

import re
import shutil
import tempfile
import unittest
from pathlib import Path

from tool import BUILD, SOURCE, TOOL, run, succeed

STRICT = ["-Wall", "-Wextra", "-Werror"]


class AheadOfTime(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = Path(tempfile.mkdtemp())
        cls.addClassCleanup(shutil.rmtree, cls.folder)
        sources = [SOURCE / "tests/compiler/chips.fold", *(SOURCE / "examples").glob("*/*.fold")]
        for source in [*sources, *(SOURCE / "examples/mlir").iterdir()]:
            succeed(TOOL, "compile", source, "-o", cls.folder / f"{source.stem}.c")
        cls.files = sorted(cls.folder.glob("*.c"))

    def test_they_build_freestanding_and_need_only_the_compilers_own_routines(self):
        for target in (["hexagon"], ["riscv32", "-march=rv32imac"], ["riscv64", "-march=rv64gc"]):
            command = [
                "clang",
                "-target",
                *target,
                "-O2",
                "-ffreestanding",
                "-nostdlibinc",
                *STRICT,
            ]
            succeed(*command, "-c", *self.files, cwd=self.folder)
            symbols = succeed("readelf", "--syms", "--wide", *self.folder.glob("*.o"))
            needed = set(re.findall(r" UND (\w+)", symbols)) - {"memcpy", "memset", "project"}
            self.assertEqual({name for name in needed if not re.match("__(?!atomic)", name)}, set())

    def outputs(self, *sources):
        """Without -fno-math-errno the square root is the kernels' own."""
        builds = [["gcc", "-O0"], ["gcc", "-O3", "-march=native", "-fno-math-errno"]]
        builds += [["clang", "-O2", "-march=native"], ["aarch64-linux-gnu-gcc", "-O2", "-static"]]
        for build in builds:
            succeed(*build, *STRICT, "-I.", "-xc", *sources, "-pthread", "-lm", cwd=self.folder)
            yield succeed(*["qemu-aarch64"][: "-static" in build], self.folder / "a.out")

    def test_every_compiler_and_cpu_gives_the_same_bits(self):
        outputs = set(self.outputs("chips.c", SOURCE / "tests/compiler/chips_main.inc"))
        self.assertEqual(len(outputs), 1, outputs)
        self.assertRegex(outputs.pop(), "^0 -?0x1")

    def test_the_hosts_own_threads_and_function(self):
        outputs = set(self.outputs("layer.c", SOURCE / "examples/kernels/own_threads.c"))
        self.assertEqual(outputs, {succeed(BUILD / "examples/own_threads")})
        self.assertRegex(outputs.pop(), r"^(-?0x1\S+) on one thread\n\1 on 4 threads\n$")

    def test_fast_math_is_refused(self):
        self.assertIn(
            "would change", run("gcc", "-ffast-math", "-fsyntax-only", self.files[0]).stderr
        )
