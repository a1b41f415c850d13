"""Runs programs with the installed package."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
ALLFOLD = [sys.executable, "-m", "allfold"]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]


def run(*command, env=None, **options):
    return subprocess.run(
        [str(word) for word in command],
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        timeout=900,
        **options,
    )


def succeed(*command, **options):
    result = run(*command, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def on_processes(size, program, *launch_options, **options):
    """The ranks' sorted lines. The program has `comm`, and `say` for `print`."""
    prelude = (
        "import allfold, numpy as np, os, signal, sys, threading, time\n"
        "say = lambda *words: os.write(1, (' '.join(map(str, words)) + '\\n').encode())\n"
        "comm = allfold.init()\n"
    )
    launch = [*ALLFOLD, "run", "-n", size, *launch_options, "--", sys.executable, "-c"]
    return sorted(succeed(*launch, prelude + textwrap.dedent(program), **options).splitlines())


def run_rank_tests(names, size, link="shm"):
    """Runs each ranks_<name>.py on every rank of one torchrun job."""
    command = [*TORCHRUN, f"--nproc-per-node={size}", "rank.py"]
    command += [f"ranks_{name}.py" for name in names]
    output = succeed(*command, cwd=Path(__file__).parent, env={"ALLFOLD_LINK": link})
    assert output.count(" passed") == size
