"""`allfold compile`: what it explains, and what it refuses."""

import json
import re
import tempfile
import unittest

from tool import SOURCE, allfold, run

SAMPLES = SOURCE / "examples/kernels"


def compile_text(text, *options):
    return allfold("compile", "-", *options, input=text)


def kernel(body, parameters="x: f32[n], k: i32[n], inout y: f32[n]"):
    return f"kernel f({parameters}) {{ {body} }}"


def explained(text, *options):
    result = compile_text(text, "--explain=json", *options)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["kernels"][0]


class Explaining(unittest.TestCase):
    def test_the_samples_have_their_barriers_with_and_without_fusion(self):
        for name, count in [
            ("stages", 1),
            ("smooth", 2),
            ("outer", 0),
            ("mirror", 0),
            ("softmax", 0),
            ("histogram", 0),
            ("total", 1),
        ]:
            for options in ([], ["--no-fusion"]):
                text = (SAMPLES / f"{name}.fold").read_text()
                self.assertEqual(explained(text, *options)["barriers"], count, name)

    def test_nests_sets_and_reasons(self):
        found = explained((SAMPLES / "stages.fold").read_text())
        first, barrier, second = found["steps"]
        self.assertEqual((first["lines"], second["lines"]), ([3, 4], [5, 6]))
        self.assertEqual({access["array"] for access in second["reads"]}, {"a", "b", "c"})
        self.assertEqual(
            (barrier["after"]["indexes"], barrier["before"]["indexes"]), (["i"], ["n - 1 - i"])
        )
        text = allfold("compile", SAMPLES / "outer.fold", "--explain").stdout
        self.assertIn("for j < b across blocks, fused from lines 4, 7", text)
        text = allfold("compile", SAMPLES / "stages.fold", "--explain").stdout
        self.assertRegex(text, r"not fused: lines 3 and 5, since the read of a\[n - 1 - i\]")
        dump = allfold("compile", SAMPLES / "smooth.fold", "--dump-ir").stdout.split(
            "// ---- After"
        )
        self.assertEqual(
            [("check(" in part, "barrier;" in part) for part in (dump[1], dump[-1])],
            [(True, False), (False, True)],
        )

    def test_a_check_that_leaves_its_loop_is_told_once(self):
        text = kernel("for i < n across blocks { y[i] = x[i]; }", "x: f32[m], out y: f32[n]")
        self.assertEqual(compile_text(text, "--explain").stdout.count("check, line 1"), 1)

    def test_a_loop_joins_its_partner_past_one_that_it_does_not_need(self):
        body = (
            "for i < n across blocks { a[i] = 1; }\n"
            "for i < m across blocks { b[i] = %s; }\n"
            "for i < n across blocks { c[i] = a[i]%s; }"
        )
        parameters = "out a: f32[n], out b: f32[m], out c: f32[n]"
        for fillings, lines in [(("2", ""), [[1, 3], [2]]), (("2", " + b[0]"), [[1], [2], [3]])]:
            steps = explained(kernel(body % fillings, parameters))["steps"]
            self.assertEqual([step["lines"] for step in steps if step["kind"] == "nest"], lines)

    def test_uneven_loops_use_a_counter_unless_they_rely_on_their_owners(self):
        uneven = "for i < n across blocks { y[i] = fold(+) j < i { x[j] }; }"
        follower = "for i < n across blocks { y[i] += 1; }"
        for body, options, is_dynamic in [
            (uneven, [], True),
            (uneven, ["--static"], False),
            (uneven + follower, ["--no-fusion"], False),
            (follower, [], False),
        ]:
            found = explained(kernel(body), *options)
            self.assertEqual((found["steps"][0]["dynamic"], found["barriers"]), (is_dynamic, 0))


REFUSED = [
    ("for i < n across blocks { y[k[i]] = 1; }", "may collide"),
    ("var s = 0.0; for i < n across lanes { s += x[i]; }", "s is declared outside this parallel"),
    ("x[0] = 1;", "x is read-only: mark it out or inout"),
    ("y[0] = k[0];", "must be f32, but this is i32: cast it"),
    ("y[0] = x[0] * f32(n) + n;", "must be f32, but this is i64"),
    ("y[0] = z;", "z is not declared"),
    ("y[0, 1] = 1;", "y has only 1 axis"),
    ("y[0] = x;", "needs an index for each"),
    ("y[0] = 1 }", "expected `;`"),
    ("y[0] = 1.0f;", "no suffix"),
    ("y[0] = cosh(1.0);", "there is no function cosh"),
    ("y[0] = exp(1.0, 2.0);", "exp takes 1 argument, not 2"),
    ("y[0] = f32(sin(f64(1)));", "sin is only for f32"),
    ("y[0] = fold(^) i < n { x[i] };", "f32 has no fold by xor"),
    ("y[0] = fold(+) i < n { let a = x[i]; a; };", "takes no semicolon"),
    ("let a = 1; a = 2;", "declare it with var"),
    ("let a = k[0] + 3000000000;", "does not fit in i32"),
    ("let a = n / 0;", "divides by zero"),
    ("if 0 < n < 3 {}", "do not chain"),
    ("scratch t: f32[4]; t[4] = 1;", "the index of t is out of range"),
    ("scratch t: f32[k[0]];", "must follow from the kernel's parameters"),
    ("atomic_add(y[0], 1);", "use a fold"),
    ("for i < n across lanes { for j < n across blocks {} }", "swap them"),
    ("for i < k[0] { y[0] = fold(+) ranks { x[0] }; }", "depends on the array k"),
    (
        "var c = 1; if rank > 0 { c = 2; } for i < c { y[0] = fold(+) ranks { x[0] }; }",
        "depends on `rank`",
    ),
    ("y[0] = 1; # note", "a comment starts with //"),
    ("y[0]\u00a0= 1;", "not ASCII"),
    ("y[0] = " + "(" * 5000 + "1" + ")" * 5000 + ";", "nests more than 200 deep"),
    ("y[0] = " + "+".join(["x[0]"] * 5000) + ";", "more than 200 deep"),
    ("if n > 0 {" * 30 + "}" * 30, "nest more than 24 deep"),
]


class Refusing(unittest.TestCase):
    def assert_refused(self, text, reason):
        result = compile_text(text)
        self.assertEqual((result.returncode, result.stdout), (1, ""), reason)
        self.assertIn(reason, result.stderr)
        return result.stderr

    def test_the_refused_samples(self):
        for name, reason in [
            ("read_while_written", "i = 0 and i = 1 collide on x[1] when n = 2"),
            ("same_element", "i = 0 and i = 1 collide on y[0]"),
            ("some_ranks_only", "depends on `rank`"),
        ]:
            self.assert_refused((SAMPLES / f"refused/{name}.fold").read_text(), reason)

    def test_each_fault_has_a_place_and_a_reason(self):
        for body, reason in REFUSED:
            self.assertRegex(
                self.assert_refused(kernel(body), reason), r"^<stdin>:1:\d+: error: .*\n.*\n *\^\n$"
            )

    def test_the_caret_follows_tabs_and_windows_files_are_like_others(self):
        message = self.assert_refused(
            "\ufeff// é\r\nkernel f() {\r\n\tlet a = b;\r\n}\r\n", "b is not"
        )
        self.assertEqual(
            message, "<stdin>:3:10: error: b is not declared\n\tlet a = b;\n\t        ^\n"
        )
        clean = (SAMPLES / "softmax.fold").read_text()
        self.assertEqual(
            compile_text("\ufeff" + clean.replace("\n", "\r\n")).stdout, compile_text(clean).stdout
        )
        self.assert_refused("k\0e\0", "save the file as UTF-8")

    def test_limits(self):
        doubling = "fn h0(a) { return a + a * a; }"
        doubling += "".join(f"fn h{i + 1}(a) {{ return h{i}(h{i}(a)); }}" for i in range(40))
        self.assertRegex(
            self.assert_refused(doubling + kernel("y[0] = h40(x[0]);"), "error"),
            "more than|too large",
        )
        self.assert_refused(
            "fn h(a) { return h(a); }" + kernel("y[0] = h(x[0]);"), "cannot call itself"
        )
        self.assert_refused(" " * 2**21, "longer than 1024 KiB")
        self.assert_refused("", "there is no kernel")

    def test_a_kernel_cannot_take_a_keyword_of_c(self):
        for name in ("double", "nullptr", "constexpr", "typeof", "thread_local"):
            self.assert_refused(f"kernel {name}() {{}}", "cannot be the name of a C function")

    def test_a_files_name_stays_text_in_the_c(self):
        with tempfile.TemporaryDirectory() as folder:
            path = f'{folder}/a"b\\??\n.fold'
            with open(path, "w") as file:
                file.write((SAMPLES / "histogram.fold").read_text())
            code = allfold("compile", path).stdout
        self.assertTrue(re.search(r"a\\042b\\134\\077\\077\\012\.fold:3", code))
        self.assertEqual(run("cc", "-fsyntax-only", "-xc", "-", input=code).returncode, 0)
