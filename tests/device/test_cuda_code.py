"""The real NVRTC compiles what the other tests have run, and its machine code is read."""

import itertools
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from processes import SOURCE, succeed

BUILD, CUDA = Path(os.environ["BUILD"]), Path(os.environ["CUDA_ROOT"])
CUBIN = BUILD / "tests/cubin"
F32, BF16 = 2, 4


def compile_for(architecture, source, library_directory=CUDA):
    result = subprocess.run(
        [CUBIN, str(architecture)],
        input=source.encode(),
        env=os.environ | {"LD_LIBRARY_PATH": f"{library_directory}:{CUDA / 'lib'}"},
        capture_output=True,
        timeout=120,
    )
    assert result.returncode == 0, result.stderr.decode()
    return result.stdout


def disassemble(architecture, source, folder):
    """Each entry's instructions and its number of registers."""
    (folder / "code.cubin").write_bytes(compile_for(architecture, source))
    listing = succeed(CUDA / "bin/nvdisasm", "--print-code", folder / "code.cubin")
    entries = re.split(r"^\.text\.(\w+):$", listing, flags=re.MULTILINE)[1:]
    return {
        name: (
            re.findall(r"\*/\s+(?:@!?U?P\d\s+)?([A-Z][\w.]+)", code),
            1 + max(map(int, re.findall(r"\bR(\d+)", code))),
        )
        for name, code in zip(entries[::2], entries[1::2], strict=True)
    }


def check_quick(instructions, registers, stores=True, max_local_accesses=0):
    assert sum(each.startswith(("LDL", "STL")) for each in instructions) <= max_local_accesses
    assert any(re.match(r"LDG\.E\.128", each) for each in instructions)
    assert not stores or any(re.match(r"STG\.E\.128", each) for each in instructions)
    assert registers <= 80


def test_all_that_ran_on_the_stand_in_compiles():
    sources = [path.read_text() for path in BUILD.glob("tests/device/stand_in/kernels/*.cu")]
    assert len(sources) > 100
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        cubins = pool.map(compile_for, itertools.cycle((80, 90)), sorted(sources))
        assert all(cubin.startswith(b"\x7fELF") for cubin in cubins)


@pytest.mark.parametrize("architecture", [80, 90])
@pytest.mark.parametrize("dtype", [F32, BF16])
@pytest.mark.parametrize(("sources", "norms"), [(2, 0), (8, 0), (2, 1), (8, 1)])
def test_the_fold_kernel_moves_16_bytes_at_once_and_spills_nothing(
    architecture, dtype, sources, norms, tmp_path
):
    code = disassemble(architecture, succeed(CUBIN, "fold", dtype, sources, norms), tmp_path)
    check_quick(*code["allfold_fold"])
    assert any(each.startswith("SHFL") for each in code["allfold_fold"][0]) == bool(norms)


@pytest.mark.parametrize("architecture", [80, 90])
@pytest.mark.parametrize(
    ("algorithm", "ranks", "norms"), [("full", 2, 1), ("full", 8, 0), ("sharded", 8, 1)]
)
def test_collective_kernel_orders_its_flags_and_moves_words(
    architecture, algorithm, ranks, norms, tmp_path
):
    source = succeed(CUBIN, algorithm, BF16, ranks, norms)
    instructions, _ = disassemble(architecture, source, tmp_path)["allfold_collective"]
    # 1,024 threads have 64 registers each. On sm_80, the loops over phases and steps then spill.
    spills = (architecture, algorithm) == (80, "sharded")
    check_quick(instructions, registers=0, max_local_accesses=20 if spills else 0)
    assert not [each for each in instructions if "CONSTANT" in each]  # peers write what it reads
    accesses = [each for each in instructions if each.startswith(("LDG", "STG", "MEMBAR", "CCTL"))]
    for scope in ("GPU", "SYS"):
        releases = [i for i, each in enumerate(accesses) if each == f"STG.E.64.STRONG.{scope}"]
        assert releases and all(accesses[i - 1] == f"MEMBAR.ALL.{scope}" for i in releases)
        acquire = (f"LDG.E.64.STRONG.{scope}", "CCTL.IVALL")
        assert acquire in itertools.pairwise(accesses)


@pytest.mark.parametrize(("architecture", "uses_version_12"), [(70, True), (75, False)])
def test_volta_gets_nvrtc_12(architecture, uses_version_12, tmp_path):
    """The mock, which takes the place of version 12, gives a path in place of machine code."""
    (tmp_path / "libnvrtc.so.12").symlink_to(BUILD / "tests/device/stand_in/libnvrtc.so.13")
    image = compile_for(architecture, succeed(CUBIN, "fold", F32, 2, 0), tmp_path)
    assert image.startswith(b"\x7fELF") != uses_version_12


def kernels_of(architecture, text, folder):
    source = succeed(BUILD / "allfold", "compile", "-", "--target", "cuda", input=text)
    return disassemble(architecture, source, folder)


@pytest.mark.parametrize("architecture", [80, 90])
def test_so_do_compiled_folds_and_row_kernels(architecture, tmp_path):
    code = kernels_of(architecture, (SOURCE / "bench/kernels.fold").read_text(), tmp_path)
    for name in ("sum", "dot", "variance"):
        check_quick(*code[f"{name}_launch0"], stores=False)
    for name in ("row_sums", "matrix_vector", "softmax", "rms_norm", "layer_norm"):
        uncut = max(entry for entry in code if entry.startswith(name))
        check_quick(*code[uncut], stores=name not in ("row_sums", "matrix_vector"))
    assert "FFMA" not in code["dot_launch0"][0]


@pytest.mark.parametrize("name", ["softmax", "rms_norm", "layer_norm"])
def test_row_form_stores_each_word_once_and_spills_nothing(name, tmp_path):
    text = re.search(
        rf"^kernel {name}\(.*?^}}", (SOURCE / "bench/kernels.fold").read_text(), re.M | re.S
    )
    source = succeed(BUILD / "allfold", "compile", "-", "--target", "cuda", input=text[0])
    code = disassemble(90, "#define AF_ROUNDS 4\n" + source, tmp_path)
    check_quick(*code[max(code)])
    assert code[max(code)][0].count("STG.E.128") == 4


@pytest.mark.parametrize("architecture", [80, 90])
def test_a_tile_is_filled_by_an_asynchronous_copy(architecture, tmp_path):
    text = (SOURCE / "examples/kernels/mirror.fold").read_text()
    instructions, _ = kernels_of(architecture, text, tmp_path)["mirror_launch0"]
    order = [
        each[:6] for each in instructions if each.startswith(("LDGSTS", "DEPBAR", "BAR", "LDS"))
    ]
    assert list(dict.fromkeys(each[:3] for each in order)) == ["LDG", "DEP", "BAR", "LDS"]
