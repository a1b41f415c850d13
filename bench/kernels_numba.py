"""The benchmark's kernels for Numba, with fast math, so that its sums run as SIMD."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import prange

Array = Any
ZERO, ONE, EPS = np.float32(0), np.float32(1), np.float32(1e-6)


def sum(x: Array) -> Any:
    flat, total = x.reshape(-1), ZERO
    for i in prange(len(flat)):
        total += flat[i]
    return total


def dot(x: Array, y: Array) -> Any:
    total = ZERO
    for i in prange(len(x)):
        total += x[i] * y[i]
    return total


def variance(x: Array) -> Any:
    total, squares = ZERO, ZERO
    for i in prange(len(x)):
        total += x[i]
    mean = total / np.float32(len(x))
    for i in prange(len(x)):
        squares += (x[i] - mean) * (x[i] - mean)
    return squares / len(x)


def row_sums(x: Array, y: Array) -> None:
    for r in prange(x.shape[0]):
        total = ZERO
        for c in range(x.shape[1]):
            total += x[r, c]
        y[r] = total


def column_sums(x: Array, y: Array) -> None:
    for strip in prange((x.shape[1] + 2047) // 2048):
        part = y[2048 * strip : 2048 * (strip + 1)]
        part[:] = 0
        for r in range(x.shape[0]):
            row = x[r, 2048 * strip :]
            for c in range(len(part)):
                part[c] += row[c]


def softmax(x: Array, y: Array) -> None:
    for r in prange(x.shape[0]):
        top, total = x[r, 0], ZERO
        for c in range(x.shape[1]):
            top = max(top, x[r, c])
        for c in range(x.shape[1]):
            y[r, c] = np.exp(x[r, c] - top)
            total += y[r, c]
        for c in range(x.shape[1]):
            y[r, c] *= ONE / total


def rms_norm(x: Array, w: Array, y: Array) -> None:
    for r in prange(x.shape[0]):
        squares = ZERO
        for c in range(x.shape[1]):
            squares += x[r, c] * x[r, c]
        scale = ONE / np.sqrt(squares / np.float32(x.shape[1]) + EPS)
        for c in range(x.shape[1]):
            y[r, c] = x[r, c] * scale * w[c]


def layer_norm(x: Array, w: Array, b: Array, y: Array) -> None:
    for r in prange(x.shape[0]):
        total, squares = ZERO, ZERO
        for c in range(x.shape[1]):
            total += x[r, c]
        mean = total / np.float32(x.shape[1])
        for c in range(x.shape[1]):
            squares += (x[r, c] - mean) * (x[r, c] - mean)
        scale = ONE / np.sqrt(squares / np.float32(x.shape[1]) + EPS)
        for c in range(x.shape[1]):
            y[r, c] = (x[r, c] - mean) * scale * w[c] + b[c]


def matrix_vector(x: Array, w: Array, y: Array) -> None:
    for r in prange(x.shape[0]):
        total = ZERO
        for c in range(x.shape[1]):
            total += x[r, c] * w[c]
        y[r] = total


def compiled(name: str, parallel: bool) -> Callable[..., Any]:
    function: Callable[..., Any] = numba.njit(fastmath=True, parallel=parallel)(globals()[name])
    return function
