"""The `allfold` command, which is the C tool."""

import os
import signal
import sys
from pathlib import Path

from . import _core


def main() -> None:
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(Path(_core.__file__).with_name("allfold"), ["allfold", *sys.argv[1:]])


if __name__ == "__main__":
    main()
