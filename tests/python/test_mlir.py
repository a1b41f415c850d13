"""MLIR as input and as output, against MLIR's own runner."""

import itertools
import re

import numpy as np
import pytest
from processes import ALLFOLD, SOURCE, succeed
from reference import TARGETS, tree, values

import allfold

OPT, RUNNER = "mlir-opt-22", "mlir-runner-22"
TO_LLVM = ["--expand-strided-metadata", "--lower-affine", "--convert-scf-to-cf", "--arith-expand"]
TO_LLVM += ["--convert-to-llvm", "--reconcile-unrealized-casts"]

# Calls @f, and hashes the bits of its result.
MAIN = """
memref.global @input : memref<5x8xf32> = dense<VALUES>
func.func @main() -> i64 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0 : i64
  %factor = arith.constant 1000003 : i64
  %fixed = memref.get_global @input : memref<5x8xf32>
  %a = memref.cast %fixed : memref<5x8xf32> to memref<?x?xf32>
  %b = func.call @f(%a) : (memref<?x?xf32>) -> memref<?x?xf32>
  %m = memref.dim %b, %c0 : memref<?x?xf32>
  %n = memref.dim %b, %c1 : memref<?x?xf32>
  %all = scf.for %r = %c0 to %m step %c1 iter_args(%outer = %zero) -> i64 {
    %row = scf.for %c = %c0 to %n step %c1 iter_args(%hash = %outer) -> i64 {
      %x = memref.load %b[%r, %c] : memref<?x?xf32>
      %bits = arith.bitcast %x : f32 to i32
      %wide = arith.extui %bits : i32 to i64
      %scaled = arith.muli %hash, %factor : i64
      %next = arith.addi %scaled, %wide : i64
      scf.yield %next : i64
    }
    scf.yield %row : i64
  }
  return %all : i64
}
"""


def run_main(text, x, *passes):
    whole = text + MAIN.replace("VALUES", str(x.tolist()))
    lowered = succeed(OPT, *passes, *TO_LLVM, input=whole)
    return int(succeed(RUNNER, "--entry-point-result=i64", input=lowered)) % 2**64


def hash_bits(y):
    total = 0
    for bits in y.view("u4").flat:
        total = (total * 1000003 + int(bits)) % 2**64
    return total


@pytest.mark.parametrize("name", ["linalg", "control"])
def test_results_are_those_of_mlirs_runner(name):
    source = SOURCE / f"tests/mlir/{name}.mlir"
    loops = succeed(OPT, source, "--convert-linalg-to-parallel-loops")
    x = np.random.default_rng(3).integers(-20, 20, (5, 8)).astype("f")
    wanted = run_main(source.read_text(), x, "--convert-linalg-to-parallel-loops")
    mapped = succeed(OPT, "--gpu-map-parallel-loops", "--mlir-print-debuginfo", input=loops)
    for text in [loops, mapped.replace("\n", "\r\n"), *[source.read_text()][: name == "control"]]:
        for target, threads in TARGETS:
            assert (
                hash_bits(allfold.compile(text, target, threads, all_threads=True).f(x)) == wanted
            )


@pytest.mark.parametrize("target", TARGETS, ids=str)
@pytest.mark.parametrize("printed", [False, True])
def test_the_samples(printed, target):
    def load(name):
        path = SOURCE / f"examples/mlir/{name}.mlir"
        text = succeed(OPT, path) if printed else path.read_text()
        return getattr(allfold.compile(text, *target, all_threads=True), name)

    row_sums, x = load("row_sums"), values(1, (3, 5000))
    row_sums(np.ones_like(x), sums := np.zeros(3, "f"))
    assert sums.tolist() == [5000] * 3
    row_sums(x, sums)
    assert sums.tolist() == tree(list(x.T)).tolist()
    assert load("sum_and_max")(np.arange(10, dtype="i")) == (120, 8)
    assert load("sum_and_max")(np.arange(0, dtype="i")) == (100, -(2**31))


@pytest.mark.parametrize(
    ("message", "arguments", "body"),
    [
        ("the op linalg.copy is not supported", "%a: memref<2xf32>", "linalg.copy ins(%a"),
        ("the op math.atan is not supported", "%x: f32", "%y = math.atan %x : f32"),
        ("the type `tensor` is not supported", "%t: tensor<2xf32>", ""),
        ("plain layout", "%a: memref<2xf32, strided<[2]>>", ""),
        ("not in quotes", "", '"func.return"() : () -> ()'),
        ("%b is not defined", "%a: f32", "%c = arith.addf %a, %b : f32"),
        ("not supported for these types", "%a: f32", "%c = arith.addi %a, %a : f32"),
        ("only a whole buffer", "%a: memref<2xf32>", "return %a : memref<2xf32>"),
        (
            "race: the passes i = 0 and i = 1 collide",
            "%a: memref<f32>, %x: f32, %n: index",
            "%c0 = arith.constant 0 : index %c1 = arith.constant 1 : index "
            "scf.parallel (%i) = (%c0) to (%n) step (%c1) { memref.store %x, %a[] : memref<f32> }",
        ),
    ],
)
def test_the_rest_is_refused_by_name(message, arguments, body):
    with pytest.raises(allfold.CompileError, match=f"^<text>:.*{message}"):
        allfold.compile(f"func.func @f({arguments}) {{\n{body}\nreturn\n}}")


# Integers, loops and subviews at their limits. Each function works in place on a memref of i64.

INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1
HASHING_MAIN = """
memref.global @data : memref<COUNTxi64> = dense<VALUES>
func.func @main() -> i64 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %count = arith.constant COUNT : index
  %zero = arith.constant 0 : i64
  %factor = arith.constant 1000003 : i64
  %flat = memref.get_global @data : memref<COUNTxi64>
  %x = memref.expand_shape %flat [[0, 1, 2]] output_shape [SIZES] : memref<COUNTxi64> into TYPE
  func.call @f(%x) : (TYPE) -> ()
  %all = scf.for %i = %c0 to %count step %c1 iter_args(%hash = %zero) -> i64 {
    %value = memref.load %flat[%i] : memref<COUNTxi64>
    %scaled = arith.muli %hash, %factor : i64
    %next = arith.addi %scaled, %value : i64
    scf.yield %next : i64
  }
  return %all : i64
}
"""


def wrap_signed(value, bits):
    return (value + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def format_memref(x):
    return f"memref<{'x'.join(map(str, x.shape))}xi64>"


def format_function(x, body):
    """The body may use %x, and the index constants %c0 and up."""
    constants = "".join(f"%c{i} = arith.constant {i} : index\n" for i in range(max(x.shape) + 1))
    text = f"func.func @f(%x: TYPE) {{\n{constants}{body}\nreturn\n}}"
    return text.replace("TYPE", format_memref(x))


def check_targets(text, x, expected):
    printed = succeed(OPT, input=text)
    for target in TARGETS:
        allfold.compile(printed, *target, all_threads=True).f(actual := x.copy())
        np.testing.assert_array_equal(actual, expected, err_msg=str(target))


def check_mlir_runner(text, x, expected):
    main = HASHING_MAIN.replace("COUNT", str(x.size)).replace("TYPE", format_memref(x))
    main = main.replace("SIZES", str(x.shape)[1:-1]).replace("VALUES", str(x.ravel().tolist()))
    lowered = succeed(OPT, *TO_LLVM, input=text + main)
    expected_hash = 0
    for value in expected.ravel().tolist():
        expected_hash = wrap_signed(expected_hash * 1000003 + value, 64)
    assert int(succeed(RUNNER, "--entry-point-result=i64", input=lowered)) == expected_hash


def format_cast(result, operand, from_type, to_type):
    if from_type == to_type:
        return f"{result} = arith.ori {operand}, {operand} : {to_type}\n"
    op = "index_cast" if "index" in (from_type, to_type) else "trunci"
    op = "extsi" if op == "trunci" and to_type == "i64" else op
    return f"{result} = arith.{op} {operand} : {from_type} to {to_type}\n"


def divide_toward_zero(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


# Those that end in "ui", and the predicates that start with "u", get unsigned operands.
INTEGER_OPS = {
    "addi": lambda a, b: a + b,
    "subi": lambda a, b: a - b,
    "muli": lambda a, b: a * b,
    "divsi": divide_toward_zero,
    "divui": lambda a, b: a // b,
    "floordivsi": lambda a, b: a // b,
    "ceildivsi": lambda a, b: -(-a // b),
    "ceildivui": lambda a, b: -(-a // b),
    "remsi": lambda a, b: a - divide_toward_zero(a, b) * b,
    "remui": lambda a, b: a % b,
    "shli": lambda a, b: a << b,
    "shrsi": lambda a, b: a >> b,
    "shrui": lambda a, b: a >> b,
    "minsi": min,
    "minui": min,
    "maxsi": max,
    "maxui": max,
    "cmpi slt,": lambda a, b: -(a < b),
    "cmpi sge,": lambda a, b: -(a >= b),
    "cmpi ule,": lambda a, b: -(a <= b),
    "cmpi ugt,": lambda a, b: -(a > b),
}


def compute_integer_op(op, a, b, bits):
    """Returns a, b and the result. A `b` for which MLIR defines no result is replaced."""
    if op.startswith("sh"):
        b %= bits
    elif ("div" in op or "rem" in op) and (b == 0 or (a, b) == (-(2 ** (bits - 1)), -1)):
        b = 1
    is_unsigned = op.endswith("ui") or op.startswith("cmpi u")
    operands = (a % 2**bits, b % 2**bits) if is_unsigned else (a, b)
    return a, b, wrap_signed(INTEGER_OPS[op](*operands), bits)


def list_extremes(bits):
    low = -(2 ** (bits - 1))
    return [low, low + 1, -3, -2, -1, 0, 1, 2, 3, -low - 2, -low - 1]


@pytest.mark.parametrize("type_name", ["i8", "i16", "i32", "i64", "index"])
def test_integer_ops_at_extreme_values(type_name):
    bits = 64 if type_name == "index" else int(type_name[1:])
    extremes = list_extremes(bits)
    pairs = list(itertools.product(extremes, extremes))
    # The compiler treats a constant divisor apart, so each row has an operand or one constant.
    rows = [(op, None) for op in INTEGER_OPS]
    divisors = [extremes[0], -2, 2, 3, extremes[-1]]
    rows += [(op, b) for op in INTEGER_OPS if "div" in op or "rem" in op for b in divisors]
    expected = np.array(
        [[compute_integer_op(op, a, fixed or b, bits) for a, b in pairs] for op, fixed in rows]
    )
    body = ""
    for k, (op, fixed) in enumerate(rows):
        for column, name in enumerate("ab"):
            body += f"%wide_{name}{k} = memref.load %x[%c{k}, %i, %c{column}] : TYPE\n"
            if fixed and name == "b":
                body += f"%b{k} = arith.constant {fixed} : {type_name}\n"
            else:
                body += format_cast(f"%{name}{k}", f"%wide_{name}{k}", "i64", type_name)
        body += f"%r{k} = arith.{op} %a{k}, %b{k} : {type_name}\n"
        body += format_cast(f"%wide_r{k}", f"%r{k}", "i1" if "cmpi" in op else type_name, "i64")
        body += f"memref.store %wide_r{k}, %x[%c{k}, %i, %c2] : TYPE\n"
    x = expected * [1, 1, 0]
    text = format_function(
        x, f"scf.parallel (%i) = (%c0) to (%c{len(pairs)}) step (%c1) {{{body}}}"
    )
    check_targets(text, x, expected)
    check_mlir_runner(text, x, expected)


@pytest.mark.parametrize(
    ("operation", "result_type", "expected"),
    [
        ("%a = arith.constant -128 : i8 %b = arith.constant 2 : i8 "
         "%r = arith.ceildivsi %a, %b : i8", "i8", -64),
        ("%a = arith.constant -128 : i8 %b = arith.constant 2 : i8 "
         "%r = arith.divsi %a, %b exact : i8", "i8", -64),
        (f"%a = arith.constant {INT64_MIN} : index "
         "%r = affine.apply affine_map<(d) -> (d ceildiv 2)>(%a)", "index", INT64_MIN // 2),
        (f"%a = arith.constant {INT64_MIN} : index "
         "%r = affine.apply affine_map<(d) -> (d mod 3)>(%a)", "index", INT64_MIN % 3),
        ("%a = arith.constant 0.5 : f32 %r = arith.fptoui %a : f32 to i1", "i1", 0),
        ("%a = arith.constant -0.5 : f32 %r = arith.fptosi %a : f32 to i1", "i1", 0),
        ("%a = arith.constant -1.5 : f32 %r = arith.fptosi %a : f32 to i1", "i1", -1),
        ("%a = arith.constant -1 : i8 %r = arith.index_castui %a : i8 to index", "index", 255),
    ],
)  # fmt: skip
def test_ops_on_constants(operation, result_type, expected):
    x = np.zeros((1, 1, 1), "int64")
    store = "memref.store %wide, %x[%c0, %c0, %c0] : TYPE"
    text = format_function(
        x, f"{operation}\n{format_cast('%wide', '%r', result_type, 'i64')}{store}"
    )
    check_targets(text, x, x + expected)
    check_mlir_runner(text, x, x + expected)


# From, to and step. MLIR's lowering overflows if an index after the last one does not fit.
LOOP_RANGES = {
    "index": [
        (0, 10, INT64_MAX),
        (-5, 10, INT64_MAX),
        (INT64_MAX - 7, INT64_MAX - 1, 3),
        (INT64_MAX - 5, INT64_MAX, 2),
        (INT64_MIN, INT64_MIN + 5, 1),
        (INT64_MIN, INT64_MAX, INT64_MAX),
        (INT64_MIN, 5, 2**61),
        (0, INT64_MAX, 2**62),
        (5, INT64_MIN, 1),
        (0, INT64_MIN, 3),
        (INT64_MAX, -5, 2),
        (INT64_MAX, INT64_MIN, INT64_MAX),
    ],
    "i8": [(-128, 20, 100), (-128, 127, 1), (120, 127, 127), (127, -128, 1)],
    "unsigned i8": [(100, 250, 3), (0, 10, 200), (250, 3, 1)],
    "unsigned i64": [(INT64_MAX - 2, INT64_MAX + 3, 1), (1, 2**64 - 1, 2**63), (2**63, 5, 1)],
}


@pytest.mark.parametrize("are_constants", [False, True])
@pytest.mark.parametrize("kind", ["index", "parallel index", "i8", "unsigned i8", "unsigned i64"])
def test_loops_with_extreme_bounds_and_steps(kind, are_constants):
    *adjectives, type_name = kind.split()
    bits = 8 if type_name == "i8" else 64
    ranges = LOOP_RANGES[kind.removeprefix("parallel ")]
    rows, body = [], ""
    for k, bounds in enumerate(ranges):
        indexes = [wrap_signed(index, bits) for index in range(*bounds)]
        signed_bounds = [wrap_signed(bound, bits) for bound in bounds]
        rows.append([[*signed_bounds, wrap_signed(sum(index + 7 for index in indexes), 64)]])
        for column, name in enumerate(["from", "to", "step"]):
            if are_constants or (name == "step" and bounds[2] == 2):
                body += f"%{name}{k} = arith.constant {signed_bounds[column]} : {type_name}\n"
            else:
                body += f"%wide_{name}{k} = memref.load %x[%c{k}, %c0, %c{column}] : TYPE\n"
                body += format_cast(f"%{name}{k}", f"%wide_{name}{k}", "i64", type_name)
        term = (
            format_cast("%wide", "%i", type_name, "i64") + "%term = arith.addi %wide, %seven : i64"
        )
        if adjectives == ["parallel"]:
            body += f"""%sum{k} = scf.parallel (%i) = (%from{k}) to (%to{k}) step (%step{k})
                init (%zero) -> i64 {{ {term} scf.reduce(%term : i64) {{ ^bb0(%l: i64, %r: i64):
                %s = arith.addi %l, %r : i64 scf.reduce.return %s : i64 }} }}"""
        else:
            body += f"""%sum{k} = scf.for {"".join(adjectives)} %i = %from{k} to %to{k}
                step %step{k} iter_args(%sum = %zero) -> i64 : {type_name} {{ {term}
                %next = arith.addi %sum, %term : i64 scf.yield %next : i64 }}"""
        body += f"\nmemref.store %sum{k}, %x[%c{k}, %c0, %c3] : TYPE\n"
    body = "%zero = arith.constant 0 : i64 %seven = arith.constant 7 : i64\n" + body
    expected = np.array(rows)
    x = expected * [1, 1, 1, 0]
    check_targets(format_function(x, body), x, expected)

    if not are_constants and type_name != "i64":
        end = 2**bits if adjectives == ["unsigned"] else 2 ** (bits - 1)
        overflows = [len(r := range(*bounds)) > 0 and r[-1] + r.step >= end for bounds in ranges]
        x[overflows] = expected[overflows] = [0, 0, 1, 0]
        check_mlir_runner(format_function(x, body), x, expected)


@pytest.mark.parametrize("target", TARGETS, ids=str)
@pytest.mark.parametrize("step", ["%c1", "%c2", "%step"])
def test_a_loop_too_long_to_count_is_an_error(target, step):
    module = allfold.compile(
        "func.func @f(%from: index, %to: index, %step: index) {"
        "%c1 = arith.constant 1 : index %c2 = arith.constant 2 : index "
        f"scf.for %i = %from to %to step {step} {{ }} return }}",
        *target,
    )
    with pytest.raises(allfold.ArgumentError, match=r"more than 2\^62 apart|2\^63 or more iter"):
        module.f(INT64_MIN, INT64_MAX, 1)


def test_tiles_with_bounds_from_arguments_have_no_race():
    text = """func.func @f(%y: memref<?x?xindex>, %m: index, %n: index) {
      %c0 = arith.constant 0 : index %c1 = arith.constant 1 : index %c4 = arith.constant 4 : index
      scf.parallel (%row, %column) = (%c0, %c0) to (%m, %n) step (%c4, %c4) {
        %row_end = affine.min affine_map<(d)[s] -> (d + 4, s)>(%row)[%m]
        %column_end = affine.min affine_map<(d)[s] -> (d + 4, s)>(%column)[%n]
        scf.parallel (%i, %j) = (%row, %column) to (%row_end, %column_end) step (%c1, %c1) {
          %sum = arith.addi %i, %j : index
          memref.store %sum, %y[%i, %j] : memref<?x?xindex>
        }
      }
      return
    }"""
    for target in TARGETS:
        allfold.compile(text, *target, all_threads=True).f(y := np.zeros((9, 6), "int64"), 9, 6)
        np.testing.assert_array_equal(y, np.add.outer(range(9), range(6)))


@pytest.mark.parametrize(
    ("sizes", "view_type", "kept_axes"),
    [
        ("%c1, %c4, 1", "?x?xi64, strided<[20, 5], offset: 22>", (0, 1)),
        ("1, %c1, %c3", "?x?xi64, strided<[5, 1], offset: 22>", (1, 2)),
        ("%c1, 1, %c3", "?x?xi64, strided<[20, 1], offset: 22>", (0, 2)),
        ("%c2, %c1, 1", "?x?xi64, strided<[20, 5], offset: 22>", (0, 1)),
        ("1, 3, 1", "1x3xi64, strided<[20, 5], offset: 22>", (0, 1)),
        ("1, 3, 1", "3x1xi64, strided<[5, 1], offset: 22>", (1, 2)),
    ],
)
def test_a_subview_drops_only_axes_of_static_size_one(sizes, view_type, kept_axes):
    x = np.zeros((3, 4, 5), "int64")
    body = f"""%view = memref.subview %x[1, 0, 2] [{sizes}] [1, 1, 1] : TYPE to VIEW
      %rows = memref.dim %view, %c0 : VIEW
      %columns = memref.dim %view, %c1 : VIEW
      scf.parallel (%i, %j) = (%c0, %c0) to (%rows, %columns) step (%c1, %c1) {{
        %code = affine.apply affine_map<(i, j) -> (i * 10 + j + 1)>(%i, %j)
        %value = arith.index_cast %code : index to i64
        memref.store %value, %view[%i, %j] : VIEW
      }}""".replace("VIEW", f"memref<{view_type}>")
    expected = x.copy()
    for index in np.ndindex(*(int(size[-1]) for size in sizes.split(","))):
        expected[tuple(np.add(index, (1, 0, 2)))] = (
            10 * index[kept_axes[0]] + index[kept_axes[1]] + 1
        )
    check_targets(format_function(x, body), x, expected)
    check_mlir_runner(format_function(x, body), x, expected)


# As output


def as_mlir(text):
    return succeed(*ALLFOLD, "compile", "-", "--target", "mlir", input=text)


def test_mlir_opt_outlines_the_launches_of_every_sample():
    samples = [*SOURCE.glob("examples/*/*.fold"), *SOURCE.glob("examples/mlir/*.mlir")]
    samples = [path for path in samples if path.name != "layer.fold"]  # which calls C
    assert len(samples) >= 11
    for path in [*samples, SOURCE / "tests/compiler/chips.fold", SOURCE / "bench/kernels.fold"]:
        text = as_mlir(path.read_text())
        assert "gpu.launch_func" in succeed(OPT, "--gpu-kernel-outlining", input=text)
        if path.stem in ("softmax", "total", "row_sums", "sum_and_max"):
            assert "gpu.all_reduce" in text


EVERYTHING = """
fn larger(a, i, b, j) { return b > a ? (b, j) : (a, i); }
kernel k(x: f32[m, n], out y: f32[m, n]) {
  scratch counts: i32[4];
  scratch halves: f16[n];
  var z = x[0, 1];
  for step < 2 { z = z * 0.5 + fold(max) r < m, c < n { x[r, c] - z }; }
  for c < n across lanes { halves[c] = x[1, c] / 7; atomic_add(counts[i32(x[0, c]) & 3], 1); }
  if counts[0] != 99 { for r < m across blocks {
    scratch t: f32[n];
    for c < n across lanes { t[c] = x[r, c]; }
    sort(t);
    let (top, at) = fold(larger) c < n { (x[r, c], c) };
    let sum = fold(+) c < n { t[c] };
    let mean = fold(avg) c < n { i64(x[r, c]) << 58 } >> 58;
    for c < n across lanes {
      y[r, c] = tanh(t[c] / top) + f32(at % 3 - i64(u8(sum)) + mean) * z + halves[c]
        + f32(counts[c / 2]);
    }
  } }
}
"""
CALLER = """
func.func @f(%x: memref<?x?xf32>) -> memref<?x?xf32> {
  %fixed = memref.alloc() : memref<5x8xf32>
  %y = memref.cast %fixed : memref<5x8xf32> to memref<?x?xf32>
  func.call @k(%x, %y) : (memref<?x?xf32>, memref<?x?xf32>) -> ()
  return %y : memref<?x?xf32>
}
"""


def test_the_output_is_right_on_a_grid_of_one_lane():
    """MLIR has no runner for gpu.launch without a GPU."""
    grid = {"block": 0, "lane": 0, "blocks": 1, "lanes": 1}
    start = "".join(f"%{name} = arith.constant {n} : index\n" for name, n in grid.items())
    text = as_mlir(EVERYTHING)
    for pattern, replacement in [
        (r"gpu.launch .*", f"scf.execute_region {{\n{start}%yes = arith.constant true"),
        (r"gpu.terminator", "scf.yield"),
        (r"gpu.all_reduce \w+ (%\w+) .* -> (\w+)", r"arith.select %yes, \1, \1 : \2"),
        (r"gpu.barrier|, #gpu.address_space<workgroup>", ""),
        (
            r"(%\w+) = gpu.dynamic_shared_memory",
            r"%bytes = arith.constant 4096 : index\n\1 = memref.alloc(%bytes)",
        ),
        (r"gpu.(alloc|dealloc)( host_shared)?", r"memref.\1"),
    ]:
        text = re.sub(pattern, replacement, text)
    x = np.random.default_rng(4).integers(-20, 20, (5, 8)).astype("f")
    assert run_main(text + CALLER, x) == hash_bits(allfold.compile(EVERYTHING, "interpreter").k(x))
