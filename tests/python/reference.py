"""The contract in NumPy, and ranks as threads."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import allfold

# What kernels are compiled for, with how many threads.
DEVICE = os.environ.get("TEST_DEVICE")
TARGETS = [(DEVICE, 1)] if DEVICE else [("c", 1), ("c", 3), ("interpreter", 1)]

OPS = {
    "sum": np.add,
    "prod": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


def tree(items, op=np.add):
    if len(items) == 1:
        return items[0]
    half = 1 << (len(items) - 1).bit_length() - 1
    return op(tree(items[:half], op), tree(items[half:], op))


def values(seed, shape, dtype="float32"):
    """Of many magnitudes, so that the order of a sum shows."""
    random, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind in "iub":
        return random.integers(0, 2 if dtype.kind == "b" else 2**63, shape).astype(dtype)
    if dtype.kind == "c":
        return (values(seed, shape) + 1j * values(seed + 1000, shape)).astype(dtype)
    return np.asarray(random.normal(size=shape) * 2.0 ** random.integers(-4, 4, shape), dtype)


def rms_norm(h, weight, eps):
    squares = tree(list(np.moveaxis(h * h, -1, 0)))[..., None]
    return (
        h * (np.float32(1) / np.sqrt(squares / np.float32(h.shape[-1]) + np.float32(eps))) * weight
    )


def same(got, wanted):
    got, wanted = np.asarray(got), np.asarray(wanted)
    assert got.dtype == wanted.dtype
    np.testing.assert_array_equal(got.reshape(-1), wanted.reshape(-1))


def on_threads(size):
    """Runs the decorated function at once, as each of `size` ranks."""

    def run(body):
        def rank(comm):
            with comm:
                body(comm)

        with ThreadPoolExecutor(size) as pool:
            results = [pool.submit(rank, comm) for comm in allfold.init_threads(size, timeout=60)]
        errors = [result.exception() for result in results if result.exception()]
        if errors:
            raise min(errors, key=lambda error: isinstance(error, allfold.PeerError))

    return run
