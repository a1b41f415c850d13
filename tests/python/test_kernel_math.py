"""The math functions' errors, against wider arithmetic. docs/kernels.md has these bounds."""

import math

import numpy as np
import pytest
from reference import TARGETS

import allfold

# The reference, and the largest error in units of the last place.
FUNCTIONS = {
    "exp": (np.exp, 1.5),
    "expm1": (np.expm1, 2),
    "log": (np.log, 1),
    "log1p": (np.log1p, 2),
    "tanh": (np.tanh, 2),
    "sigmoid": (lambda x: np.where(x < 0, np.exp(x) / (1 + np.exp(x)), 1 / (1 + np.exp(-x))), 3),
    "sqrt": (np.sqrt, 0.501),
    "rsqrt": (lambda x: 1 / np.sqrt(x), 1.5),
    "floor": (np.floor, 0),
    "ceil": (np.ceil, 0),
    "round": (np.rint, 0),
    "trunc": (np.trunc, 0),
}
ONLY_F32 = {
    "sin": (np.sin, 1),
    "cos": (np.cos, 1),
    "erf": (np.vectorize(math.erf), 1),
    "pow": (np.power, 1),
}


def arguments(dtype):
    random, size = np.random.default_rng(5), np.dtype(dtype).itemsize
    specials = [
        0,
        np.inf,
        np.nan,
        1,
        0.5,
        2,
        3,
        2.5,
        88.72,
        103.9,
        709.78,
        745.1,
        np.finfo(dtype).smallest_subnormal,
    ]
    spread = [random.uniform(-reach, reach, 200000) for reach in (1, 4, 110, 750)]
    chosen = np.concatenate([np.tile(specials, 99), -np.tile(specials, 99), *spread]).astype(dtype)
    return np.concatenate([chosen, np.frombuffer(random.bytes(400000 * size), dtype)])


@pytest.mark.parametrize("dtype", ["f32", "f64"])
def test_errors_are_within_their_bounds(dtype):
    functions = FUNCTIONS | (ONLY_F32 if dtype == "f32" else {})
    text = "".join(
        f"kernel {name}(x: {dtype}[n], p: {dtype}[n], out y: {dtype}[n]) {{"
        f"for i < n across blocks {{ y[i] = {name}(x[i]{', p[i]' * (name == 'pow')}); }} }}"
        for name in functions
    )
    compiled, interpreted = (
        allfold.compile(text, TARGETS[0][0]),
        allfold.compile(text, "interpreter"),
    )
    x = arguments("float" + dtype[1:])
    powers = np.concatenate(
        [np.random.default_rng(6).permutation(x[:2574]), x[2574:][::-1].clip(-30, 30)]
    )
    errors = {}
    for name, (reference, _) in functions.items():
        got = getattr(compiled, name)(x, powers)
        assert getattr(interpreted, name)(x[::97], powers[::97]).tobytes() == got[::97].tobytes()
        with np.errstate(all="ignore"):
            wide = [each.astype("d" if dtype == "f32" else "g") for each in (x, powers)]
            exact = reference(*wide[: 1 + (name == "pow")])
            nearest = exact.astype(x.dtype)
            is_special = ~np.isfinite(nearest) | (exact == 0)
            np.testing.assert_array_equal(got[is_special], nearest[is_special], name)
            assert (np.signbit(got) == np.signbit(nearest))[~np.isnan(nearest)].all(), name
            errors[name] = float((abs(got - exact) / np.spacing(abs(nearest)))[~is_special].max())
    print(errors)
    assert {name: error for name, error in errors.items() if not error <= functions[name][1]} == {}
