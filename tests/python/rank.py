"""Runs test files as one rank of a torchrun job."""

import sys
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

if torch.__version__ < (2, 14):  # later, the entry point does this
    import allfold.torch  # noqa: F401

torch.set_num_threads(1)
dist.init_process_group("allfold", timeout=timedelta(minutes=5))
status = pytest.main(
    ["-x", "-q", "--tb=short", "-p", "no:cacheprovider", "--disable-warnings", *sys.argv[1:]]
)
if status == 0:
    dist.destroy_process_group()
sys.exit(status)
