"""The back end under torchrun."""

import pytest
from processes import run_rank_tests


@pytest.mark.parametrize(
    ("files", "ranks", "link"),
    [("collectives", 3, "shm"), ("collectives", 4, "tcp"), ("models accumulation", 2, "shm")],
)
def test_as_ranks(files, ranks, link):
    run_rank_tests(files.split(), ranks, link)
