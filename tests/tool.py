"""Runs the programs of the build folder that CTest names in BUILD."""

import os
import subprocess
from pathlib import Path

BUILD = Path(os.environ["BUILD"])
SOURCE = Path(__file__).resolve().parent.parent
TOOL = BUILD / "allfold"


def run(*command, env=None, **options):
    return subprocess.run(
        [str(word) for word in command],
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        timeout=600,
        **options,
    )


def succeed(*command, **options):
    result = run(*command, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def allfold(*arguments, **options):
    return run(TOOL, *arguments, **options)
