"""What pip installs works away from the checkout, and the examples run."""

import re
import shutil
import sys
import venv
import zipfile

import pytest
from processes import SOURCE, succeed

(WHEEL,) = (SOURCE / "build/wheel").glob("*.whl")
CLEAN = {"PYTHONPATH": ""}
PROGRAM = """
import array, os, allfold
comm = allfold.init()
comm.allreduce(x := array.array("f", [comm.rank + 1]))
maps = {m.split()[-1] for m in open("/proc/self/maps") if "sodium" in m or "liballf" in m}
os.write(1, f"{x[0]} {len(maps)} {all('site-packages/allfold/' in m for m in maps)}\\n".encode())
"""


def repository_with_todays_files(folder):
    for name in succeed("git", "ls-files", "-co", "--exclude-standard", cwd=SOURCE).splitlines():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(SOURCE / name, folder / name)
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    for words in (["init"], ["add", "."], ["commit", "-m", "All"]):
        succeed("git", *identity, *words, cwd=folder)
    return f"git+{folder.as_uri()}"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_package_runs_on_both_links_with_its_own_libraries(source, tmp_path):
    venv.create(tmp_path / "venv", with_pip=True)
    programs = tmp_path / "venv/bin"
    what = WHEEL if source == "wheel" else repository_with_todays_files(tmp_path / "repository")
    succeed(programs / "pip", "install", what, env=CLEAN)
    launch = [programs / "allfold", "run", "-n", 3, "--bind", "cores", programs / "python", "-c"]
    for link, libraries in [("shm", 1), ("tcp", 2)]:
        output = succeed(*launch, PROGRAM, cwd=tmp_path, env=CLEAN | {"ALLFOLD_LINK": link})
        assert output == f"6.0 {libraries} True\n" * 3
    (tool,) = (tmp_path / "venv").glob("lib/*/site-packages/allfold/allfold")
    foreign = re.findall(r"(lib\w+)\S* => (?!\S*site-packages)", succeed("ldd", tool))
    assert set(foreign) <= {"libc", "libm"}


def test_the_wheel_is_typed_and_on_the_stable_abi():
    assert "-cp311-abi3-" in WHEEL.name
    assert {"allfold/py.typed", "allfold/_core.pyi"} <= set(zipfile.ZipFile(WHEEL).namelist())


def test_training_gives_the_same_weights_on_any_ranks():
    output = succeed(sys.executable, SOURCE / "examples/python/training.py")
    rows = [line.split() for line in output.splitlines()[1:-1]]
    assert {row[0] for row in rows} == {"1", "2", "4", "8"} and len({row[3] for row in rows}) == 1
    assert float(rows[0][4]) < 1.5  # guessing gives 2.3


def test_inference_gives_the_same_logits_on_any_ranks():
    script = SOURCE / "examples/python/inference.py"
    output = succeed(sys.executable, script, "--model", "random", "--tokens", 6)
    assert [line.split()[2] for line in output.splitlines()[1:4]] == ["yes"] * 3
