"""An installed copy works after it has been moved, and needs no optional library."""

import re
import shlex
import shutil
import tempfile
import unittest
from pathlib import Path

from tool import BUILD, SOURCE, run, succeed

PROGRAM = re.search(r"```c\n(.*?)```", (SOURCE / "README.md").read_text(), re.DOTALL).group(1)
PROJECT = """
cmake_minimum_required(VERSION 4.4)
project(User C)
find_package(Allfold 0.1 REQUIRED)
add_executable(shared sum.c)
target_link_libraries(shared Allfold::allfold)
add_executable(static sum.c)
target_link_libraries(static Allfold::allfold_static)
add_executable(run_time run_time.c)
target_link_libraries(run_time Allfold::allfold_compiler)
add_executable(own_threads own_threads.c)
allfold_add_kernels(own_threads layer.fold)
target_link_libraries(own_threads Threads::Threads)
"""


class Installed(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = Path(tempfile.mkdtemp())
        cls.addClassCleanup(shutil.rmtree, cls.folder)
        succeed("cmake", "--install", BUILD, "--prefix", cls.folder / "first")
        cls.prefix = (cls.folder / "first").rename(cls.folder / "moved")
        cls.library = next(cls.prefix.rglob("liballfold.so"))
        (cls.folder / "sum.c").write_text(PROGRAM)

    def assert_sums(self, program):
        output = succeed(self.prefix / "bin/allfold", "run", "-n", 3, "--", program)
        self.assertEqual(sorted(output.splitlines()), [f"rank {r}: 6" for r in range(3)])

    def test_the_readmes_program_through_pkg_config(self):
        path = {"PKG_CONFIG_PATH": str(self.library.parent / "pkgconfig")}
        for compiler, extra in [("cc", ["-std=c11"]), ("c++", []), ("cc", ["--static"])]:
            static = {"--static"} & set(extra)
            flags = shlex.split(
                succeed("pkg-config", "--cflags", "--libs", *static, "allfold", env=path)
            )
            succeed(
                *(compiler, "-Wall", "-Wextra", "-pedantic", "-Werror", *extra, "sum.c", *flags),
                f"-Wl,-rpath,{self.library.parent}",
                cwd=self.folder,
            )
            self.assert_sums(self.folder / "a.out")

    def test_the_cmake_package(self):
        (self.folder / "CMakeLists.txt").write_text(PROJECT)
        shutil.copytree(SOURCE / "examples/kernels", self.folder, dirs_exist_ok=True)
        build = self.folder / "user"
        succeed("cmake", "-S", self.folder, "-B", build, f"-DCMAKE_PREFIX_PATH={self.prefix}")
        succeed("cmake", "--build", build)
        self.assert_sums(build / "shared")
        self.assert_sums(build / "static")
        self.assertIn("on 4 threads", succeed(build / "own_threads"))
        output = succeed(build / "run_time", env={"XDG_CACHE_HOME": str(self.folder)})
        self.assertEqual(output, "y = 2 4 6 8, and their sum is 20\n")

    def test_the_library_exports_the_header_and_needs_only_libc_and_libm(self):
        header = re.sub(r"/\*.*?\*/", "", (SOURCE / "include/allfold.h").read_text(), flags=re.S)
        declared = set(re.findall(r"\b(allfold_\w+)\(", header)) - {
            "allfold_combine",
            "allfold_crew_work",
            "allfold_exchange",
        }
        symbols = succeed("nm", "--dynamic", "--defined-only", self.library)
        self.assertEqual(set(re.findall(r" [^A] (\w+)", symbols)), declared)
        needed = re.findall(r"NEEDED.*\[(\w+)", succeed("readelf", "--dynamic", self.library))
        self.assertLessEqual(set(needed), {"libc", "libm", "libpthread", "ld"})

    def test_an_old_compiler_is_refused_by_name(self):
        override = self.folder / "old_compiler.cmake"
        override.write_text("set(CMAKE_C_COMPILER_VERSION 15.2.0)\n")
        old = ("-DCMAKE_C_COMPILER=gcc", f"-DCMAKE_PROJECT_INCLUDE={override}")
        result = run("cmake", "-S", SOURCE, "-B", self.folder / "old", *old)
        self.assertNotEqual(result.returncode, 0)
        self.assertIn("Allfold needs GCC 16 or clang 22", result.stderr)

    def test_a_tool_without_its_libraries_refuses_by_name(self):
        tool = BUILD / "tests/bare_tool"
        self.assertIn("needs hwloc", run(tool, "run", "-n", 2, "--bind", "cores", "true").stderr)
        bench = [tool, "bench", "-g", 2, "-e", 64]
        self.assertIn("0 OK", succeed(*bench))
        self.assertIn("needs Jansson", run(*bench, "--json", "-").stderr)
