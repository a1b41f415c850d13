/* Seeded random kernels give the interpreter's bits on 1 to 7 threads, or on the device that
 * TEST_DEVICE names, and on 1 to 3 ranks. */
#include <allfold_compiler.h>
#include <math.h>

#include "dice.h"
#include "harness.h"

static const char helpers[] = "fn mix(a, b) { return a * 0.75 + b; }\n"
                              "fn best(a, i, b, j) { return b > a ? (b, j) : (a, i); }\n";
static const char parameters[] =
    "(x: f32[m, n], h: bf16[m, n], keys: i32[m], s: f32, inout a: f32[m, n], inout u: f32[n], "
    "out b: f16[m, n], out p: f32[m], out q: f32[n], inout counts: i32[8]) -> f32";

/* What is in scope: the row `r`, the column `c`, and the arrays that may be read anywhere. */
typedef struct scope {
    bool has_row, has_column, may_fold_ranks;
} scope;

static void add_value(draft *d, scope s, int depth);

static void add_leaf(draft *d, scope s) {
    const char *row = PICK(d, "r", "r", "r", "m - 1 - r"),
               *column = PICK(d, "c", "c", "c", "n - 1 - c", "max(c - 1, 0)");
    const int kind = roll(d, 9);
    if (kind < 5 && s.has_row && s.has_column)
        add(d, "%s[%s, %s]", PICK(d, "x", "x", "h", "a", "b"), row, column);
    else if (kind < 7 && s.has_column)
        add(d, "%s[%s]", PICK(d, "u", "q"), column);
    else if (kind < 8 && s.has_row)
        add(d, roll(d, 2) ? "p[%s]" : "f32(keys[%s] / (i32(r) - 3 | 1))", row);
    else
        add(d, "%s", PICK(d, "s", "f32(1.5)", "f32(n)", "z", "f32(rank)"));
}

static void add_fold(draft *d, scope s, int depth) {
    const bool over_both = !s.has_row && !s.has_column && roll(d, 2),
               over_rows = !s.has_row && (s.has_column || roll(d, 2));
    const char *indexes = over_both                  ? "r < m, c < n"
                          : over_rows                ? "r < m"
                          : s.has_row && !roll(d, 5) ? "c < min(r, n)"
                                                     : "c < n";
    const int kind = roll(d, 8);
    s.has_row |= over_rows || over_both;
    s.has_column |= !over_rows || over_both;
    s.may_fold_ranks &= !strstr(indexes, "min");
    add(d,
        kind == 0   ? "first(fold(best) %s { ("
        : kind == 1 ? "(fold(mix) %s { ("
        : kind == 2 ? "f32(fold(+) %s { i16("
                    : "(fold(%s) %s { (",
        kind < 3 ? indexes : PICK(d, "+", "+", "+", "max", "min", "avg"), indexes);
    add_value(d, s, depth - 1);
    add(d,
        kind == 0   ? ", %s) } else { (0, 0) })"
        : kind == 1 ? ") } else { 0 })%.0s"
                    : ") })%.0s",
        s.has_column ? "c" : "r");
}

static void add_value(draft *d, scope s, int depth) {
    const int kind = depth > 0 ? roll(d, 12) : 0;
    if (kind < 2) {
        add_leaf(d, s);
    } else if (kind < 5 && !(s.has_row && s.has_column)) {
        add_fold(d, s, depth);
    } else if (kind == 5 && s.may_fold_ranks) {
        add(d, "fold(%s) ranks { ", PICK(d, "+", "+", "max", "avg"));
        add_value(d, s, depth - 1);
        add(d, " }");
    } else {
        const char *form = PICK(d, "(@ + @)", "(@ + @)", "(@ - @)", "(@ * @)", "(@ / @)",
                                "max(@, @)", "tanh(@)", "sqrt(abs(@))", "exp(min(@, 3))", "bf16(@)",
                                "f32(f64(@) * 1.1)", "f32(u8(@) + 200)", "(@ < 0.3 ? @ : @)");
        s.may_fold_ranks &= !strchr(form, '?');
        for (; *form; form++)
            if (*form == '@')
                add_value(d, s, depth - 1);
            else
                add(d, "%c", *form);
    }
}

/* In a form, a letter after @ is a value: of the Row, the Column, Both or Neither. */
static void add_nest(draft *d, bool with_ranks) {
    const char *form =
        PICK(d, "for r < m across blocks { for c < n across lanes { a[r, c] = @B; } }",
             "for r < m across blocks { for c < n across blocks { b[r, c] = @B; } }",
             "for r < m across blocks { p[r] = @R; }", "for c < n across blocks { q[c] = @C; }",
             "for c < n across lanes { if c % 3 != 1 { u[c] += @C; } }",
             ("for r < m across blocks { let z = @R; for c < n across lanes { b[r, c] = @B * z; } "
              "p[r] = z; }"),
             ("for r < m across blocks { scratch t: f32[n]; for c < n across lanes { t[c] = @B; } "
              "for c < n across lanes { a[r, c] = t[n - 1 - c]; } }"),
             ("for r < m across blocks { scratch t: f32[n]; for k < 2 { for c < n across lanes { "
              "t[c] = x[r * k, c]; } "
              "let z = @R; for c < n across lanes { a[r, c] += t[c] * z; } } }"),
             "for c < n across blocks { var v = @C; for r < m { v = v * 0.5 + @B; } q[c] = v; }",
             "for r < m across blocks { atomic_add(counts[keys[r] & 7], i32(@R)); }",
             "for r < m across blocks { sort(a[r]); }", "z = @N;",
             "for c < n { q[c] = q[max(c - 1, 0)] + u[c]; }", "{loop", "{if");
    if (*form == '{') {
        add(d, form[1] == 'l' ? "for step < 2 {\n" : "if z > 0 {\n");
        add_nest(d, with_ranks && form[1] == 'l');
        add_nest(d, false);
        form = "}";
    }
    for (; *form; form++)
        if (*form == '@' && form++)
            add_value(d, (scope){strchr("RB", *form), strchr("CB", *form), with_ranks},
                      1 + roll(d, 3));
        else
            add(d, "%c", *form);
    add(d, "\n");
}

/* Nests that race are drawn again. */
static void add_kernel(draft *d, int number, bool with_ranks) {
    static draft own;
    own = (draft){.seed = d->seed += 1 << 20};
    add(&own, "%sfn first(a, i) { return a + f32(i); }\n", helpers);
    const size_t start = number ? own.length : 0;
    add(&own, "kernel k%d%s {\nvar z = s;\n", number, parameters);
    for (int nests = 0; nests < 5;) {
        const size_t before = own.length;
        add_nest(&own, with_ranks);
        const size_t after = own.length;
        add(&own, "return z; }\n");
        char *c;
        const bool is_accepted =
            allfold_translate(
                &(allfold_source){sizeof(allfold_source), own.text, .length = own.length},
                ALLFOLD_SOURCE, &c) == ALLFOLD_OK;
        if (!is_accepted && !strstr(allfold_compiler_error(), "race: "))
            rank_fails(__FILE__, __LINE__, "%s", allfold_compiler_error());
        free(c);
        nests += is_accepted;
        own.length = is_accepted ? after : before;
    }
    add(d, "%.*sreturn z; }\n", (int)(own.length - start), own.text + start);
}

/* ---- Running ------------------------------------------------------------------------------- */

enum { ROOM = 7000 };

typedef struct data {
    float x[ROOM], a[ROOM], u[ROOM], p[ROOM], q[ROOM], s, result;
    uint16_t h[ROOM], b[ROOM];
    int32_t keys[ROOM], counts[8];
} data;

static void run(const allfold_kernel *kernel, data *v, int64_t m, int64_t n, int rank) {
    static const float specials[] = {0.0F, -0.0F, 1e-40F, INFINITY, NAN};
    float *floats = v->x;
    for (uint64_t i = 0; i < 5 * ROOM + 2; i++) {
        const uint64_t bits = af_scramble(i + 99991 * (m + 100 * rank));
        floats[i] = m == 6 && bits % 9 == 0
                        ? specials[bits / 9 % 5]
                        : ldexpf((float)(int16_t)bits, (int)(bits >> 20 & 7) - 18);
        v->b[i % ROOM] = v->h[i % ROOM] = 0x3e00 + (bits >> 30 & 0x81ff);
        v->counts[i % 8] = v->keys[i % ROOM] = (int32_t)(bits >> 45) - 1000;
    }
    const void *const places[] = {v->x, v->h, v->keys, &v->s, v->a,
                                  v->u, v->b, v->p,    v->q,  v->counts};
    const int64_t extents[][2] = {{m, n}, {m, n}, {m}, {}, {m, n}, {n}, {m, n}, {m}, {n}, {8}};
    allfold_argument given[AF_LENGTH(places)];
    for (size_t i = 0; i < AF_LENGTH(places); i++)
        given[i] = (allfold_argument){places[i], .extents = {extents[i][0], extents[i][1]}};
    if (allfold_kernel_call(kernel, given, (void *[]){&v->result}) != ALLFOLD_OK)
        rank_fails(__FILE__, __LINE__, "%s", allfold_compiler_error());
}

static allfold_module *compile(const draft *d, const char *target, int threads,
                               allfold_comm *comm) {
    const allfold_source source = {sizeof source,       d->text, d->length, "random",
                                   ALLFOLD_ALL_THREADS, target,  threads,   .comm = comm};
    allfold_module *module;
    if (allfold_compile(&module, &source) != ALLFOLD_OK)
        rank_fails(__FILE__, __LINE__, "%s", allfold_compiler_error());
    return module;
}

enum { KERNELS = 8 };
static draft module_text;

static void compare(allfold_comm *comm) {
    static const int64_t shapes[][2] = {{0, 3},   {3, 0},   {1, 1},  {6, 17},  {23, 9},
                                        {2, 531}, {530, 2}, {8, 40}, {2, 2600}};
    const char *device = getenv("TEST_DEVICE");
    const int count = device ? 1 : comm ? 2 : 7;
    const int rank = comm ? allfold_rank(comm) : 0;
    data *wanted = allocate(sizeof *wanted), *got = allocate(sizeof *got);
    allfold_module *reference = compile(&module_text, "interpreter", 1, comm), *modules[7];
    for (int threads = 1; threads <= count; threads++)
        modules[threads - 1] = compile(&module_text, device ? device : "c",
                                       comm ? 1 + (threads + rank) % 3 : threads, comm);
    for (int i = 0; i < KERNELS * (int)AF_LENGTH(shapes); i++) {
        const int64_t *shape = shapes[i % AF_LENGTH(shapes)];
        const int k = i / (int)AF_LENGTH(shapes);
        if (shape[0] * shape[1] > (comm              ? 1000
                                   : k < 2 && device ? ROOM
                                                     : 2000)) /* the interpreter is slow */
            continue;
        run(allfold_kernel_at(reference, k), wanted, shape[0], shape[1], rank);
        for (int t = 0; t < count; t++) {
            run(allfold_kernel_at(modules[t], k), got, shape[0], shape[1], rank);
            if (memcmp((char *)got, (char *)wanted, sizeof *got) != 0) {
                fputs(module_text.text, stderr);
                rank_fails(__FILE__, __LINE__, "k%d differs on %d x %d, module %d", k,
                           (int)shape[0], (int)shape[1], t);
            }
        }
    }
    for (int t = 0; t < count; t++)
        allfold_module_destroy(modules[t]);
    allfold_module_destroy(reference);
    free(wanted);
    free(got);
}

static void draw(uint64_t seed, bool with_ranks) {
    module_text = (draft){.seed = seed << 32};
    for (int k = 0; k < KERNELS; k++)
        add_kernel(&module_text, k, with_ranks);
}

static void compare_alone(allfold_comm *) {
    compare(nullptr);
}

TEST(any_threads_give_the_interpreters_bits) {
    for (uint64_t seed = 1; seed <= scale_count(3); seed++) {
        draw(seed, false);
        on_threads(1, compare_alone);
    }
}

TEST(so_do_folds_over_the_ranks) {
    for (uint64_t seed = 1; seed <= scale_count(2); seed++) {
        draw(1000 + seed, true);
        on_threads(2 + (int)(seed % 2), compare);
    }
}

RUN_TESTS(T(any_threads_give_the_interpreters_bits), T(so_do_folds_over_the_ranks))
