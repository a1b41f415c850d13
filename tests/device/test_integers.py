"""A GPU keeps small integers in wide registers, and its compiler joins one operation to the next.
So each way to wrap meets each use that could see more than the type's bits."""

import numpy as np
import pytest
from reference import DEVICE

import allfold

WRAPS = [
    "-a",
    "abs(a)",
    "0 - a",
    "~a + 1",
    "~a",
    "a + b",
    "a - b",
    "a * b",
    "a << b",
    "a / b",
    "abs(a - b)",
    "T(-i32(a))",
    "T(abs(i64(a)))",
    "T(-u16(a))",
]
USES = [
    "v / 3",
    "v % 7",
    "v / b",
    "v >> 2",
    "v < b",
    "max(v, b)",
    "min(v, 5)",
    "abs(v)",
    "v",
    "i32(v) * i32(b)",
    "i64(v) * 5",
    "bits(f32(v))",
    "bits(f64(v))",
]


@pytest.mark.parametrize("name", ["i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64"])
def test_a_value_wraps_before_its_next_use(name):
    text = "".join(
        f"kernel k{number}(x: T[{len(USES)}, 2, n], out y: i64[{len(USES)}, n]) {{"
        + "for i < n across lanes {"
        + "".join(
            f"if true {{ let a = x[{k}, 0, i]; let b = x[{k}, 1, i]; let v = {wrap};"
            f"y[{k}, i] = i64({use}); }}"
            for k, use in enumerate(USES)
        )
        + "} }"
        for number, wrap in enumerate(WRAPS)
    ).replace("T", name)
    dtype = np.dtype(("int" if name[0] == "i" else "uint") + name[1:])
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    edges = [low, low + 1, high, high // 2 + 1, low + high, 1, 7, 100, 0]
    x = np.stack([np.array([(a, b) for a in edges for b in edges if b], dtype).T] * len(USES))
    got, wanted = (vars(allfold.compile(text, target)) for target in (DEVICE, "interpreter"))
    assert not [
        (wrap, use)
        for number, wrap in enumerate(WRAPS)
        for use, *rows in zip(USES, got[f"k{number}"](x), wanted[f"k{number}"](x), strict=True)
        if not np.array_equal(*rows)
    ]
