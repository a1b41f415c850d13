"""What is particular to kernels on a GPU, against the same kernels on the CPU."""

import numpy as np
import pytest
from processes import ALLFOLD, SOURCE, succeed
from reference import DEVICE, same, values

import allfold


def check(text, *calls):
    modules = [allfold.compile(text, target) for target in (DEVICE, "c")]
    for arguments in calls:
        got, wanted = (
            module.k(*(np.copy(a) if isinstance(a, np.ndarray) else a for a in arguments))
            for module in modules
        )
        for pair in zip(*(r if isinstance(r, tuple) else [r] for r in (got, wanted)), strict=True):
            assert np.asarray(pair[0]).tobytes() == np.asarray(pair[1]).tobytes()


def explain(text):
    return succeed(*ALLFOLD, "compile", "-", "--target", DEVICE, "--explain", input=text)


MIX = "fn mix(a, b) { return a * 0.75 + b; }"


@pytest.mark.parametrize("lanes", ["lanes", "lanes(1)", "lanes(100)", "lanes(1024)"])
def test_an_operator_that_does_not_commute_at_any_length_and_number_of_lanes(lanes):
    check(
        MIX + "kernel k(x: f32[m, n], out y: f32[m, n]) { for r < m across blocks {"
        "let t = fold(mix) c < n { x[r, c] } else { 7 };"
        f"for c < n across {lanes} {{ y[r, c] = x[r, c] * t; }} }} }}",
        *((values(n, (2, n)),) for n in (0, 1, 9, 255, 257, 2048, 2049, 5000, 6145, 70001)),
        (values(1, (300, 4)),),
    )


ROWS = (
    MIX
    + """kernel k(x: f32[m, n], at: i64[m], out y: f32[m, n], out z: f32[m]) {
  for r < m across blocks {
    let first = x[r, at[r]];
    let top = fold(max) c < n { x[r, c] - first };
    z[r] = top;
    for c < n across lanes { y[r, c] = x[r, c] * top; }
    let (a, b) = fold(+) c < n { (y[r, n - 1 - c], y[r, c] * -0.0) };
    if a > 0 { y[r, 0] = b; }
    z[r] += fold(mix) c < n - 1 { y[r, c] + a } else { first };
  }
}"""
)
COLUMNS = (
    MIX
    + """kernel k(x: f32[b, m, n], out y: f32[b, m, n], out z: f32[b, n]) {
  for i < b across blocks { for c < n across blocks {
    let mean = fold(avg) r < m { x[i, r, c] };
    let rest = fold(mix) r < m { x[i, r, c] - mean } else { mean };
    z[i, c] = rest;
    for r < m { y[i, r, c] = x[i, r, c] - rest; }
  } }
}"""
)


def test_many_short_passes_share_warps():
    shapes = [(4099, n) for n in (1, 12, 33, 256)]
    check(ROWS, *((values(n, (m, n)), np.arange(m) % n) for m, n in shapes))
    at = np.zeros(4099, np.int64)
    at[4000] = 12
    with pytest.raises(allfold.ArgumentError, match="out of"):
        allfold.compile(ROWS, DEVICE).k(values(1, (4099, 12)), at)


ROW_KERNEL = """kernel k(x: f32[m, n], w: f32[n], inout y: f32[m, n], out z: f32[m]) {
  for r < m across blocks {
    let top = fold(max) c < n { x[r, c] };
    for c < n across lanes { y[r, c] += x[r, c] - top; }
    let (a, b) = fold(+) c < n { (y[r, c] * w[n - 1 - c], x[r, c] * -0.0) };
    z[r] = b;
    for c < n across lanes { y[r, c] = y[r, c] * a + w[c]; }
  }
}"""


def has_row_form(text):
    source = succeed(*ALLFOLD, "compile", "-", "--target", "cuda", input=text)
    return "const int row_length" in source.rpartition("AF_KERNEL(")[2]  # the uncut launch


@pytest.mark.parametrize("element_type", ["f32", "f16"])
def test_row_form_matches_cpu_at_any_length_and_alignment(element_type):
    text = ROW_KERNEL.replace("y: f32", f"y: {element_type}")
    dtype = {"f32": np.float32, "f16": np.float16}[element_type]
    shapes = [(3, 0), (3, 131), (3, 512), (3, 4097), (2, 32768), (2, 32769), (4099, 7), (4096, 100)]
    assert has_row_form(text)
    modules = [allfold.compile(text, target) for target in (DEVICE, "c")]
    for m, n in shapes:
        outputs = [values(3, (m, n)).astype(dtype) for _ in modules]
        sums = [
            module.k(values(1, (m, n)), values(2, n) / 4096, y)
            for module, y in zip(modules, outputs, strict=True)
        ]
        same(*outputs)
        same(*sums)


@pytest.mark.parametrize(
    ("original", "replacement"),
    [
        ("(y[r, c] * w", "(y[r, n - 1 - c] * w"),
        ("z[r] = b;", "z[r] = n > 0 ? y[r, 0] : b;"),
        ("z[r] = b;", "z[r] = b; let a2 = z[r]; for c < n across lanes { y[r, c] += a2; }"),
        ("y[r, c] += x[r, c] - top;", "if x[r, c] > 0 { y[r, c] = top; }"),
        ("fold(max) c < n {", "fold(max) c < n / 2 {"),
    ],
)
def test_lanes_that_communicate_through_memory_get_no_row_form(original, replacement):
    text = ROW_KERNEL.replace(original, replacement)
    assert text != ROW_KERNEL and not has_row_form(text)


def test_a_few_long_passes_are_cut_into_pieces():
    check(ROWS, *((values(n, (m, n)), np.arange(m)) for m, n in [(3, 2**18 + 5), (1, 2**18)]))
    shapes = [(2, 256, 5), (1, 10001, 3), (3, 300, 70), (0, 300, 2), (2, 255, 2)]
    check(COLUMNS, *((values(1, shape),) for shape in shapes))
    assert explain(COLUMNS).count("launch, with") == 6
    with pytest.raises(allfold.ArgumentError, match="out of"):
        allfold.compile(ROWS, DEVICE).k(values(1, (2, 2**18)), np.array([0, 2**18]))


def test_a_pass_that_keeps_a_value_which_it_overwrites_stays_whole():
    text = (
        "kernel k(inout x: f32[m, n], out z: f32[m]) { for r < m across blocks { let old = x[r, 0];"
        "for c < n across lanes { x[r, c] += old; } z[r] = fold(+) c < n { x[r, c] * old }; } }"
    )
    check(text, (values(1, (2, 2**18)),))
    assert explain(text).count("launch, with") == 1


def test_a_sum_of_negative_zeros_is_one():
    check(
        "kernel k(x: f32[m, n], out y: f32[m], out z: f32[n]) {"
        "for r < m across blocks { y[r] = fold(+) c < n { x[r, c] }; }"
        "for c < n across blocks { z[c] = fold(+) r < m { x[r, c] }; } }",
        *((np.full(shape, -0.0, "f"),) for shape in [(3, 0), (3, 777), (301, 1)]),
    )


def test_a_fold_over_blocks_has_a_second_stage():
    check(
        MIX + "kernel k(x: f32[n]) -> f32 { return fold(mix) i < n { x[i] } else { 7 }; }",
        *((values(n, n),) for n in (0, 2048, 2049, 100003, 2048 * 8192 + 4097)),
    )


TILES = """kernel k(x: f32[m, n], out y: f32[m, n]) {
  for r < m across blocks {
    scratch tile: f32[n];
    for step < 2 {
      for c < n across lanes { tile[c] = x[m - 1 - r * step, c]; }
      let top = fold(max) c < n { x[r, c] };
      for c < n across lanes { y[r, c] += tile[n - 1 - c] - top; }
    }
  }
}"""


def test_tiles_in_shared_memory_and_too_large_for_it():
    check(TILES, *((values(n, (m, n)),) for m, n in [(150, 5), (3, 20000), (3, 300001)]))
    assert explain(TILES).count("asynchronous copy") == 1
    own = TILES.replace("let top = fold(max) c < n { x[r, c] }", "let top = x[r, 0]")
    own = own.replace("{ y[r, c] += tile[n - 1 - c]", "{ y[r, c] += tile[c]")
    check(own, (values(1, (3, 777)),))


def test_scratch_of_each_lane():
    check(
        "kernel k(x: f32[m, n], out y: f32[m]) { for r < m across blocks { scratch t: f32[n];"
        "for c < n { t[c] = x[r, c] + t[max(c - 1, 0)]; } y[r] = t[n / 2]; } }",
        (values(1, (700, 13)),),
    )


def test_the_host_follows_what_the_device_computes():
    check(
        "kernel k(x: f32[n], out y: f32[n]) -> (i64, f32) { var rounds = 0; var first = x[0];"
        "for i < n { first = first * 0.5 + x[i]; } let most = i64(abs(first)) % 3 + 9;"
        "for t < most { if fold(max) i < n { y[i] } < 5 && y[0] != 2.5 { rounds += 1;"
        "for i < n across blocks { y[i] += abs(x[i]) / 16; } } } return (rounds, y[1] + first); }",
        (values(1, 100),),
    )


@pytest.mark.parametrize("name", ["i32", "u32", "i64", "u64"])
def test_atomics_on_a_tile_and_in_global_memory(name):
    ops = ["add", "min", "max", "and", "or", "xor"]
    check(
        f"kernel k(x: {name}[m, n], out y: {name}[6], out z: {name}[m, 6]) {{"
        f"for r < m across blocks {{ scratch t: {name}[6];"
        "for c < 6 across lanes { t[c] = x[r, c]; } for c < n across lanes {"
        + "".join(f"atomic_{op}({a}[{i}], x[r, c]);" for i, op in enumerate(ops) for a in "ty")
        + "} for c < 6 across lanes { z[r, c] = t[c]; } } }",
        (values(1, (5, 7), ("int" if name[0] == "i" else "uint") + name[1:]) * 2,),
    )


def test_a_lane_that_fails_stops_its_block_and_later_launches():
    m = allfold.compile(
        "fn ratio(a, b) { return a / b; }"
        "kernel k(at: i32[m, n], out y: i32[m, n], inout after: i32[1]) {"
        "for r < m across blocks { scratch t: i32[n];"
        "for c < n across lanes { t[c] = at[r, at[r, c]]; }"
        "let q = fold(ratio) c < n { t[c] };"
        "for c < n across lanes { y[r, c] = t[t[n - 1 - c]] + q; } } after[0] = y[0, 0]; }",
        DEVICE,
    )
    at, after = np.ones((70, 300), "i"), np.zeros(1, "i")
    for at[69, 200], at[69, 0], message in [(300, 1, "2 of at is out of"), (0, 0, "by zero")]:
        with pytest.raises(allfold.ArgumentError, match=message):
            m.k(at, after)
    at[:] = 1
    same(m.k(at, after), at * 2)
    assert after[0] == 2


def test_targets():
    total = SOURCE / "examples/kernels/total.fold"
    assert allfold.compile_file(total, f"{DEVICE.upper()}:1").total(np.ones(9, "f")) == 9
    assert allfold.compile_file(total, "auto").total(np.ones(9, "f")) == 9
    with pytest.raises(allfold.UnsupportedError, match=f"there is no {DEVICE}:7"):
        allfold.compile_file(total, f"{DEVICE}:7")
    with pytest.raises(allfold.CompileError, match="a GPU cannot call project"):
        allfold.compile_file(SOURCE / "examples/kernels/layer.fold", DEVICE)
