"""Compiled kernels and the interpreter, against NumPy."""

import os
import shutil
import sys
import threading

import numpy as np
import pytest
import torch
from processes import SOURCE, on_processes, run
from reference import TARGETS, on_threads, same, tree, values

import allfold

SAMPLES = SOURCE / "examples/kernels"


@pytest.fixture(params=TARGETS, ids=str)
def build(request):
    def compile(source):
        text = (SAMPLES / source).read_text() if source.endswith(".fold") else source
        return allfold.compile(text, *request.param, all_threads=True)

    return compile


def test_the_samples(build):
    x, w = values(1, (5, 256)), values(2, 7)
    same(build("mirror.fold").mirror(x), x[:, ::-1])
    a, b, c, d = build("stages.fold").stages(w)
    same([a, b, c, d], [w + 1, w * 2, (w + 1)[::-1], (w * 2)[::-1] + (w + 1)[::-1]])
    top, y = build("outer.fold").outer(x.reshape(5, 4, 64), w)
    same(y, x.reshape(5, 4, 64).max(2)[..., None] * w)
    assert top.shape == (5, 4)
    soft = np.exp(x.astype("d") - x.max(1, keepdims=True))
    np.testing.assert_allclose(
        build("softmax.fold").softmax(x), soft / soft.sum(1, keepdims=True), 1e-5
    )
    u, wanted = x[0].copy(), x[0]
    assert build("smooth.fold").smooth(u, 3) is None
    for _ in range(3):
        padded = np.pad(wanted, 1, "edge")
        wanted = np.float32(0.5) * (padded[:-2] + padded[2:])
    same(u, wanted)


@pytest.mark.parametrize("dtype", ["f32", "f64"])
def test_sums_are_the_tree_at_every_length(build, dtype):
    text = (SOURCE / "bench/kernels.fold").read_text().split("kernel softmax")[0]
    m = build(text.replace("f32", dtype))
    for n in [*range(1, 20), 63, 64, 65, 255, 256, 257, 511, 513, 1283, 4099]:
        x = values(n, (n, 3), "float" + dtype[1:])
        assert m.sum(x) == tree(list(x.ravel()))
        same(m.column_sums(x), tree(list(x)))
        same(m.row_sums(x.T), tree(list(x)))
    same(m.column_sums(x.T), tree(list(x.T)))
    assert np.signbit([m.sum(-np.abs(x) * 0), m.sum(x[:0])]).tolist() == [True, False]


def test_folds_of_tuples_and_sorting(build):
    m, x = build("statistics.fold"), values(3, (4, 1001)).round(1)
    same(m.argmax(x), x.argmax(1))
    same(m.medians(x), np.median(x, 1))
    np.testing.assert_allclose(m.moments(x), [x.mean(dtype="d"), x.var(dtype="d")], 1e-5, 1e-6)
    assert np.isnan(m.moments(x[:0])).all()
    with pytest.raises(allfold.ArgumentError, match=r":8:\d+: this fold has nothing to fold"):
        m.argmax(x[:, :0])
    m = build("kernel k(inout keys: f32[n], inout tags: i16[n]) { sort_by(keys, tags); }")
    for n in (0, 1, 2, 5, 64, 333):
        keys, tags = (
            np.append(x[0, :n].round() + 0, np.float32([np.nan, -np.inf])),
            np.arange(n + 2, dtype="h"),
        )
        order = np.argsort(keys, kind="stable")
        wanted = keys[order]
        m.k(keys, tags)
        same(keys, wanted)
        same(tags, order.astype("h"))


@pytest.mark.parametrize("name", ["i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64"])
def test_integers_wrap_and_casts_saturate(build, name):
    dtype = np.dtype(("int" if name[0] == "i" else "uint") + name[1:])
    low, high, bits = np.iinfo(dtype).min, np.iinfo(dtype).max, 8 * dtype.itemsize
    forms = {
        "a * b + a - b": lambda a, b: a * b + a - b,
        "a / b": lambda a, b: abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1),
        "a % b": lambda a, b: abs(a) % abs(b) * (-1 if a < 0 else 1),
        "(a << b) ^ (a >> b)": lambda a, b: a << b % bits ^ a >> b % bits,
        "-a / 3 | ~b": lambda a, b: int_divide(wrap(-a), 3) | ~b,
        "max(a, b) - abs(a)": lambda a, b: max(a, b) - abs(a),
        f"{name}(f64(a) * 0x1p70)": lambda a, b: high if a > 0 else low if a < 0 else 0,
        f"{name}(nan + f32(a)) + {name}(a < b)": lambda a, b: int(a < b),
    }
    wrap = lambda v: (v - low) % 2**bits + low  # noqa: E731
    int_divide = lambda a, b: abs(a) // b * (-1 if a < 0 else 1)  # noqa: E731
    stores = "".join(f"y[{k}, i] = {form};" for k, form in enumerate(forms))
    m = build(
        f"kernel k(x: {name}[2, n], out y: {name}[{len(forms)}, n]) -> {name} {{"
        "for i < n across lanes {"
        f"let a = x[0, i]; let b = x[1, i]; {stores} }} return fold(avg) i < n {{ x[0, i] }}; }}"
    )
    edges = [low, high, wrap(-1), 1, 7, 100, 0]
    pairs = [(a, b) for a in edges for b in edges if b]
    y, average = m.k(np.array(pairs, dtype).T)
    assert y.tolist() == [[wrap(form(a, b)) for a, b in pairs] for form in forms.values()]
    assert average == int_divide(sum(a for a, _ in pairs), len(pairs))
    with pytest.raises(allfold.ArgumentError, match="divided by zero"):
        m.k(np.zeros((2, 9), dtype))


INTEGER_TYPES = {
    f"{sign[0]}{bits}": np.dtype(f"{sign}{bits}")
    for sign in ("int", "uint")
    for bits in (8, 16, 32, 64)
}


def make_extreme_rows(dtype, length):
    """Rows near the type's minimum, near its maximum, of both, and around zero."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    choices = [[low], [high], [low, low + 1], [high, high - 1], [low, high], [max(low, -2), 1]]
    generator = np.random.default_rng(length)
    return np.array([generator.choice(np.array(each, dtype), length) for each in choices])


def compute_averages(rows):
    sums = [sum(row) for row in rows.tolist()]
    return [abs(total) // rows.shape[1] * (-1 if total < 0 else 1) for total in sums]


def test_integer_averages_are_exact(build):
    """A short constant length has digits of its own, and so many types need several folds."""
    inputs = "".join(f"x_{name}: {name}[m, n], " for name in INTEGER_TYPES)
    outputs = ", ".join(f"out y_{name}: {name}[2, m]" for name in INTEGER_TYPES)
    body = ""
    for k, length in enumerate(["n", "3"]):
        leaves = ", ".join(f"x_{name}[r, c]" for name in INTEGER_TYPES)
        names = ", ".join(f"average_{name}_{k}" for name in INTEGER_TYPES)
        body += f"let ({names}) = fold(avg) c < {length} {{ ({leaves}) }};"
        body += "".join(f"y_{name}[{k}, r] = average_{name}_{k};" for name in INTEGER_TYPES)
    m = build(
        f"kernel rows({inputs}{outputs}) {{ for r < m across blocks {{ {body} }} }}"
        "kernel whole(x: i64[m, n]) -> (f32, i64) {"
        "return fold(avg) r < m, c < n { (f32(r), x[r, c]) }; }"
    )
    for length in (3, 4, 1001):
        arrays = [make_extreme_rows(dtype, length) for dtype in INTEGER_TYPES.values()]
        for x, y in zip(arrays, m.rows(*arrays), strict=True):
            assert y.tolist() == [compute_averages(x), compute_averages(x[:, :3])]
        for x in (arrays[3], arrays[3][::2].copy(), arrays[3][1:4:2].copy()):
            assert m.whole(x) == ((len(x) - 1) / 2, *compute_averages(x.reshape(1, -1)))


def test_integer_averages_over_ranks_are_exact():
    text = (
        "kernel k(a: i8[n], b: i64[n], c: u64[n], out x: i8[n], out y: i64[n], out z: u64[n]) {"
        "for i < n across lanes { let (p, q, r) = fold(avg) ranks { (a[i], b[i], c[i]) };"
        "x[i] = p; y[i] = q; z[i] = r; } }"
    )
    arrays = [make_extreme_rows(np.dtype(name), 3) for name in ("int8", "int64", "uint64")]

    @on_threads(3)
    def _(comm):
        for target, threads in TARGETS:
            results = allfold.compile(text, target, threads, comm=comm).k(
                *(x[:, comm.rank] for x in arrays)
            )
            assert [y.tolist() for y in results] == [compute_averages(x) for x in arrays]


def test_loops_with_extreme_bounds(build):
    m = build(
        "kernel signed(n: i64, out y: i64[4]) { for i < n across blocks { y[i] = 1; } }"
        "kernel unsigned(n: u64, out y: i64[4]) { for i < n { y[i] = 1; } }"
        "kernel mean(m: i64, n: i64) -> i64 { return fold(avg) r < m, c < n { r + c }; }"
    )
    assert m.signed(-(2**63)).tolist() == [0] * 4
    assert m.unsigned(3).tolist() == [1, 1, 1, 0]
    for kernel, arguments, message in [
        (m.signed, [2**63 - 1], "out of range"),
        (m.unsigned, [2**63 - 1], "out of range"),
        (m.unsigned, [2**63], r"2\^63 or more iterations"),
        (m.mean, [2**32, 2**32], r"average of 2\^47 or more integers"),
        (m.mean, [2**63 - 1, -(2**63)], "average of no integers"),
    ]:
        with pytest.raises(allfold.ArgumentError, match=message):
            kernel(*arguments)


@pytest.mark.parametrize(("name", "dtype"), [("f16", torch.float16), ("bf16", torch.bfloat16)])
def test_16_bit_floats_round_to_even_and_keep_their_bits_when_moved(build, name, dtype):
    m = build(
        f"kernel k(h: {name}[n], x: f32[n], out moved: {name}[n], "
        f"out wide: f32[n], out rounded: {name}[n]) {{"
        "for i < n across blocks { moved[i] = h[i]; wide[i] = h[i]; rounded[i] = x[i]; } }"
    )
    h = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype)
    for x in [(h.double() + h.roll(1).double()).div(2).float(), h.float() * 1.0003, h.float() / 3]:
        moved, wide, rounded = m.k(h, x)
        assert torch.equal(moved.view(torch.int16), h.view(torch.int16))
        torch.testing.assert_close(
            (wide, rounded), (h.float(), x.to(dtype)), rtol=0, atol=0, equal_nan=True
        )


def test_nans_and_signed_zeros(build):
    m = build(
        "kernel k(x: f32[n], out y: f32[5]) { y[0] = fold(min) i < n { x[i] };"
        "y[1] = fold(max) i < n { x[i] };"
        "y[2] = min(x[0], x[1]); y[3] = max(x[0], x[1]); y[4] = x[0]; }"
    )
    nan, odd = 0x7FC00000, 0xFF800001
    for given, wanted in [
        ([odd, 5], [nan] * 4 + [odd]),
        ([5, nan + 1], [nan] * 4 + [5]),
        ([0, 2**31], [2**31, 0, 2**31, 0, 0]),
    ]:
        assert m.k(np.array(given, "u4").view("f")).view("u4").tolist() == wanted


def test_what_is_not_written_is_zero(build):
    m = build(
        "kernel k(x: f32[n], out y: f32[n, 2], out z: f32[n]) { for i < n across blocks {"
        "scratch t: f32[2]; t[0] += x[i]; y[i, 1] = t[0] + t[1]; if i > 0 { z[i] = 1; } } }"
    )
    y, z = m.k(np.ones(9, "f"), y=np.full((9, 2), 7, "f"), z=np.full(9, 7, "f"))
    assert y.tolist() == [[0, 1]] * 9 and z.tolist() == [0] + [1] * 8


def test_indexes_are_checked_and_nothing_stray_is_written(build):
    m, memory = build("histogram.fold"), np.zeros(12, "i")
    keys = np.arange(1000, dtype="i") % 4
    m.histogram(keys, memory[4:8])
    assert memory.tolist() == [0] * 4 + [250] * 4 + [0] * 4
    for keys[777] in (-1, 4):
        with pytest.raises(
            allfold.ArgumentError, match=r":3:.*the index of counts is out of range"
        ):
            m.histogram(keys, memory[4:8])
    assert not memory[:4].any() and not memory[8:].any()
    m = build(
        "kernel k(x: f32[n], shift: i64, out y: f32[n - 2]) {"
        "for t < 3 { for i < n - 2 across blocks {"
        "y[i] = x[i + shift]; } for i < n - 2 across blocks { y[n - 3 - i] += x[i + t]; } } }"
    )
    assert m.k(np.ones(50, "f"), 2).tolist() == [2] * 48
    for shift in (3, -1, 2**63 - 1):
        with pytest.raises(allfold.ArgumentError, match="index of x is out of range"):
            m.k(np.ones(50, "f"), shift)


def test_arguments_are_checked(build):
    m, x = (
        build("kernel k(x: f32[n], inout y: f32[n], s: i8, out z: f32[n - 2]) {}"),
        np.ones(8, "f"),
    )
    for message, arguments in [
        ("axis 0 of y has 4 elements, but n is 8", (x, x[:4].copy(), 1)),
        ("x and y overlap", (x[:5], x[3:], 1)),
        ("x holds f64 on 1 axes", (x.astype("d"), x, 1)),
        ("x holds f32 on 2 axes", (x[None], x, 1)),
        ("does not fit in i8", (x, x.copy(), 128)),
        ("s: .*integer", (x, x.copy(), 1.5)),
        ("needs s", (x, x.copy())),
        ("takes 3 arguments, not 4", (x, x, 1, x)),
        ("z would have -1 elements", (x[:1], x[1:2], 1)),
    ]:
        with pytest.raises(allfold.ArgumentError, match=message):
            m.k(*arguments)
    assert isinstance(m.k(torch.ones(3), s=-128, y=torch.ones(3)), torch.Tensor)
    assert m.k(x, x.copy(), 0).shape == (6,)


def test_names_of_c_are_only_names(build):
    m = build(
        "kernel main(int: f32[host], out self: f32[host]) {"
        "for lane < host across blocks { self[lane] = int[lane]; } }"
    )
    assert m.main(np.ones(2, "f")).tolist() == [1, 1]


def test_calls_from_several_threads_and_from_a_forked_child():
    total, x = (
        allfold.compile_file(SAMPLES / "total.fold", threads=3, all_threads=True).total,
        values(1, 5000),
    )
    wanted, results = tree(list(x)), []
    threads = [
        threading.Thread(target=lambda: results.extend(total(x) for _ in range(50)))
        for _ in range(3)
    ]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert results == [wanted] * 150
    if (child := os.fork()) == 0:
        os._exit(int(total(x) != wanted))
    assert os.waitpid(child, 0)[1] == 0


# Ranks


@pytest.mark.parametrize("size", range(1, 8))
@pytest.mark.parametrize("shape", [(3, 77), (40, 4000)])
def test_add_norm_has_the_bits_of_the_fused_call(size, shape):
    @on_threads(size)
    def _(comm):
        part, residual, weight = values(comm.rank, shape), values(9, shape), values(10, shape[1])
        h = residual.copy()
        y = allfold.compile_file(SAMPLES / "add_norm.fold", TARGETS[0][0], comm=comm).add_norm(
            part, weight, 1e-5, h
        )
        same(y, comm.allreduce(part, residual=residual, weight=weight, eps=1e-5))
        same(h, part)


def test_ranks_that_differ_or_fail_are_named():
    @on_threads(3)
    def _(comm):
        m = allfold.compile_file(SAMPLES / "add_norm.fold", comm=comm)
        x = np.ones((2, 4) if comm.rank == 1 else (4, 2), "f")
        with pytest.raises(allfold.MismatchError, match="rank 0 and rank 1 differ"):
            m.add_norm(x, x[0], 0, x.copy())
        m = allfold.compile(
            "kernel k(x: f32[n], at: i64) -> f32 { return fold(+) ranks { x[at] }; }", comm=comm
        )
        assert m.k(x[0], comm.rank % 2) == 3
        with pytest.raises(allfold.Error, match="index of x is out of range"):
            m.k(x[0], comm.rank)


# The cache

TOTAL = (
    "allfold.compile('kernel k(x: f32[n]) -> f32 { return fold(+) i < n { x[i] }; }')"
    ".k(np.ones(3, 'f'))"
)


def test_ranks_share_one_compilation_in_a_private_cache(tmp_path):
    counter = tmp_path / "cc"
    counter.write_text(f'#!/bin/sh\necho >> {tmp_path}/count\nexec cc "$@"\n')
    counter.chmod(0o700)
    settings = {"XDG_CACHE_HOME": str(tmp_path), "CC": f" {counter} -w\r\n"}
    for compilations in (1, 1, 2):
        assert on_processes(4, f"say({TOTAL})", env=settings) == ["3.0"] * 4
        assert (tmp_path / "count").read_text() == "\n" * compilations
        assert sorted(path.suffix for path in (tmp_path / "allfold").iterdir()) == [".c", ".so"]
        if compilations == 1 and (tmp_path / "seen").exists():
            next((tmp_path / "allfold").glob("*.so")).write_text("no library")
        (tmp_path / "seen").touch()
    assert (tmp_path / "allfold").stat().st_mode & 0o777 == 0o700


def test_a_cache_that_others_can_write_is_not_used(tmp_path):
    (tmp_path / "allfold").mkdir()
    (tmp_path / "allfold").chmod(0o777)
    settings = {"XDG_CACHE_HOME": str(tmp_path), "TMPDIR": str(tmp_path)}
    assert on_processes(2, f"say({TOTAL})", env=settings) == ["3.0"] * 2
    assert list(tmp_path.rglob("*")) == [tmp_path / "allfold"]


@pytest.mark.parametrize(
    ("compiler", "message"),
    [("no-such-cc", "cannot run the C compiler"), (shutil.which("false"), "has failed")],
)
def test_a_missing_compiler_is_named(compiler, message):
    result = run(
        sys.executable, "-c", f"import allfold, numpy as np; {TOTAL}", env={"CC": compiler}
    )
    assert message in result.stderr and compiler in result.stderr
