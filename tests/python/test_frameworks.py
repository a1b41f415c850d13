"""The back end under Trainer, Accelerate, Lightning and Transformers' tensor parallelism."""

from processes import run_rank_tests


def test_frameworks_as_ranks():
    run_rank_tests(["frameworks"], 2)
