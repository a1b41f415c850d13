/* The compiler's program: trees of scalar expressions, in lists of statements.
 *
 * An expression is immutable, has no effect and cannot fail: CHECK statements stand before whatever
 * needs them. Its operations are few, since all else is a call of a function of the prelude. */
#pragma once

#include "compiler/ir/context.h"
#include "compiler/ir/limits.h"
#include "fold/types.h"

typedef struct expr expr;
typedef struct stmt stmt;

typedef enum variable_role {
    SCALAR, /* a parameter */
    EXTENT, /* named by an array parameter */
    RANK,   /* `rank` and `ranks` */
    RANKS,
    INDEX, /* of a loop or a fold */
    FIXED, /* set once: by a let, as a fold's result, or as an operand of its operator */
    CHANGING
} variable_role;

typedef struct variable {
    const char *name;
    int id;
    allfold_type type;
    variable_role role;
    const expr *bound; /* of an index, which stays below it; it has no load and nothing CHANGING */
    const expr *use;   /* the expression that reads it */
    bool is_moved;     /* it holds only data as loaded, whose NaNs keep their bits */
    int depth;         /* the length of the path to its declaration: see access.h */
} variable;

typedef enum array_role { IN, OUT, INOUT, SCRATCH } array_role;

/* Dense and row-major. OUT and SCRATCH arrays start as zeros. */
typedef struct array {
    const char *name;
    int id;
    place place;
    allfold_type type;
    array_role role;
    int axes;
    const expr *extents[MOST_AXES]; /* of the kernel's parameters alone */
    bool needs_no_zeros;
    int depth;
} array;

typedef struct parameter {
    const variable *scalar;
    array *array;
} parameter;

/* A kernel, a function of the prelude, or the declaration of one in C. */
typedef struct function {
    const char *name;
    int id;
    place place;
    parameter *parameters;
    const variable **extents;
    int parameter_count, extent_count;
    stmt *body; /* ends with a RETURN if there are results */
    allfold_type results[MOST_ITEMS];
    int result_count;
    int cost; /* of a call of the prelude's, in operations */

    /* Of a kernel: */
    const variable *rank, *ranks; /* if it needs a communicator */
    const variable **steering;    /* parameters that must be the same on all ranks */
    int steering_count;
    struct remark *remarks; /* fusions that were declined */
    int remark_count, launch_count;
} function;

typedef struct remark {
    place first, second;
    const char *reason;
} remark;

typedef struct program {
    context *context;
    function **kernels, **prelude, **externs; /* a function of the prelude follows those it calls */
    int kernel_count, prelude_count, extern_count;
} program;

/* ---- Expressions --------------------------------------------------------------------------- */

typedef enum operation {
#define OPERATION(NAME, text, precedence) NAME,
#include "compiler/ir/operations.def"
} operation;

static const struct operation_facts {
    const char *text;
    int precedence; /* of an infix operator */
} operations[] = {
#define OPERATION(NAME, text, precedence) [NAME] = {text, precedence},
#include "compiler/ir/operations.def"
};

enum { READS_MEMORY = 1, READS_CHANGING = 2, READS_LOCAL = 4 /* anything but a parameter */ };

struct expr {
    operation op;
    allfold_type type; /* never F16 or BF16, which load as U16; a BOOL loads as U8 */
    place place;
    int count, depth, size, reads;
    double magnitude; /* of an integer: at most this, unless it is 2^63 or more, and may have
                         wrapped */
    union {
        uint64_t bits; /* of a constant; an integer's are extended as its type is */
        const variable *variable;
        array *array;
        const function *function;
    };
    const expr *operands[];
};

static inline bool is_float(allfold_type type) {
    return af_types[type].class == AF_FLOAT;
}

static inline bool is_integer(allfold_type type) {
    return af_types[type].class == AF_INTEGER;
}

static inline bool is_signed(allfold_type type) {
    return type >= ALLFOLD_I8 && type <= ALLFOLD_I64;
}

static inline bool is_comparison(operation op) {
    return op >= EQUAL && op <= AT_LEAST;
}

static inline bool may_wrap(const expr *e) {
    return e->type != ALLFOLD_I64 || e->magnitude >= 0x1p63;
}

/* What an element is in memory, and what it is once loaded. */
allfold_type stored_type(allfold_type element);
allfold_type value_type(allfold_type element);

/* `bits` cut to the type's width, and extended again. */
uint64_t wrap_to(allfold_type type, uint64_t bits);

variable *new_variable(context *c, const char *name, allfold_type type, variable_role role);
variable *new_index(context *c, const char *name, const expr *bound);
array *new_array(context *c, const char *name, allfold_type type, array_role role, place at);

const expr *constant(context *c, allfold_type type, uint64_t bits);
const expr *real_constant(context *c, allfold_type type, double value);
double real_of(const expr *constant);

static inline const expr *whole(context *c, int64_t value) {
    return constant(c, ALLFOLD_I64, (uint64_t)value);
}

static inline bool is_constant(const expr *e, int64_t value) {
    return e->op == CONSTANT && !is_float(e->type) && e->bits == (uint64_t)value;
}

/* Like `model`, with these operands. */
const expr *new_expr(context *c, const expr *model, int count, const expr *const *operands);
const expr *unary(context *c, operation op, allfold_type type, const expr *a);
const expr *binary(context *c, operation op, const expr *a, const expr *b);
const expr *choice(context *c, const expr *condition, const expr *yes, const expr *no);

/* With fewer indexes than axes, it is a slice, which only a CALL_C takes. */
const expr *element(context *c, array *a, int count, const expr *const *indexes, place at);

bool are_same(const expr *a, const expr *b);

/* It reads only parameters and calls nothing, as an extent must. */
bool is_of_parameters(const expr *e);
bool mentions(const expr *e, const variable *v);

/* ---- Statements ---------------------------------------------------------------------------- */

typedef enum stmt_kind {
    LET,     /* declares `variable` as values[0] */
    ASSIGN,  /* the same, for one that is CHANGING */
    STORE,   /* values[0], an element, gets values[1]; atomically combined if there is an `op` */
    CHECK,   /* if values[2], then 0 <= values[0] < values[1], or else it fails with `message` */
    IF,      /* values[0] chooses between `body` and `otherwise` */
    FOR,     /* `body`, for `variable` */
    FOLD,    /* see `fold` */
    DECLARE, /* `array`, as scratch */
    CALL_C,  /* `callee`, with scalars and slices */
    RETURN,
    BARRIER,   /* between the owners of the list that it stands in */
    ALLREDUCE, /* the first values[0] elements of `array`, in place, with `op` */
    LAUNCH     /* `body`, on a GPU: see `launch` */
} stmt_kind;

typedef enum spread { IN_ORDER, ACROSS_BLOCKS, ACROSS_LANES } spread;

/* For each pass of the indexes, in row-major order, the statement's `body` runs and gives its first
 * `width` values. Its next `width` values are the results if there is no pass. Its last `width` are
 * those of the operator, which runs `otherwise` on `left` and `right`. On a GPU, two more values
 * may give the first pass and the number of passes of one subtree, which is then all that it folds.
 */
typedef struct fold {
    int index_count, width;
    variable *indexes[MOST_AXES]; /* none for a fold over the ranks */
    variable *results[MOST_ITEMS], *left[MOST_ITEMS], *right[MOST_ITEMS];
    allfold_op ops[MOST_ITEMS]; /* all are CUSTOM, or none is; AVG is never one */
} fold;

/* For a GPU, the kernel's list is the host's, and touches memory only within launches. The passes
 * of a launch are those of its outer parallel loops, or else there is one. values[0] is their
 * number, and values[1] that of the longest loop that a block's lanes share. */
typedef struct launch {
    int number; /* in the kernel */
    variable *indexes[MOST_AXES];
    int index_count;
    stmt **pass;    /* the list of one pass */
    bool by_blocks; /* a block takes a pass, and its lanes share the list; else a lane takes one */
    int lanes;      /* that the author asks for, or 0 */
    bool is_light;  /* its lanes need few registers, so that a block can have many */
    int group;      /* the passes in a row that a lane takes, of a loop that is dealt to lanes */
    bool has_checks;
    bool has_unknown_width; /* values[1] is a guess, since the host cannot know some length */

    const variable **inputs, **outputs; /* from and to the host */
    array **arrays;                     /* from outside */
    array **tiles, **privates;          /* the scratch of each block, and of each lane */
    int input_count, output_count, array_count, tile_count, private_count;
    int widest_fold; /* the most values of one that a block shares */
} launch;

struct stmt {
    stmt_kind kind;
    place place;
    stmt *next, *body, *otherwise;
    const expr **values;
    int count;

    variable *variable;
    array *array;
    fold *fold;
    launch *launch;
    const function *callee;
    const char *message;
    allfold_op op;

    /* Of a FOR: */
    spread spread;
    int lanes;       /* that the author asks for, or 0 */
    bool is_dynamic; /* its passes are taken from a shared counter */
    bool is_copy;    /* it only fills a tile, which may go on until a later barrier */
    place *fused;    /* the loops that were fused into it */
    int fused_count;

    const struct dependence *reason; /* of a BARRIER */
    bool awaits_copies;              /* of that, or of a fold's own barrier */
};

stmt *new_stmt(context *c, stmt_kind kind, place at, int count, const expr *const *values);
stmt *new_loop(context *c, variable *index, spread how, stmt *body, place at);
stmt *new_let(context *c, variable *v, const expr *value, place at);

/* For scratch that a pass adds, whose elements have the values' own type. */
stmt *new_scratch(context *c, const char *name, allfold_type type, place at);
stmt *new_store(context *c, const expr *target, const expr *value);
const expr *loaded(context *c, const expr *element);

/* Puts the statement alone at `tail`, and returns the link after it. */
stmt **append(stmt **tail, stmt *s);

/* Returns the link after the list, where more can be put. */
stmt **end_of(stmt **list);

static inline bool is_parallel(const stmt *s) {
    return s->kind == FOR && s->spread != IN_ORDER;
}

static inline bool is_over_ranks(const stmt *s) {
    return s->kind == FOLD && !s->fold->index_count;
}

/* The two values, or nullptr. */
static inline const expr *const *subtree_of(const stmt *s) {
    return s->count > 3 * s->fold->width ? &s->values[3 * s->fold->width] : nullptr;
}

static inline bool is_allreduce(const stmt *s) {
    return s->kind == ALLREDUCE;
}

static inline bool is_loop(const stmt *s) {
    return s->kind == FOR || s->kind == FOLD;
}

static inline operation operation_of_atomic(const stmt *s) {
    static const operation by_op[] = {[ALLFOLD_SUM] = ADD,      [ALLFOLD_MIN] = LEAST,
                                      [ALLFOLD_MAX] = GREATEST, [ALLFOLD_AND] = AND,
                                      [ALLFOLD_OR] = OR,        [ALLFOLD_XOR] = XOR};
    return by_op[s->op];
}

/* The indexes of a loop or fold, or none. */
int indexes_of(const stmt *s, variable *const **indexes);

/* Whether `test` holds for `s` or for a statement within it; and the same for a list. */
bool has(const stmt *s, bool (*test)(const stmt *s));
bool any_has(const stmt *list, bool (*test)(const stmt *s));

/* Whether the statement, with those within it, reads or assigns the variable. */
bool uses(const stmt *s, const variable *v);

bool writes_to(const stmt *list, const array *a);

/* The variables that a LET or a FOLD leaves to the statements after it. */
int declared_by(const stmt *s, variable *const **variables);

/* `change` sees each node after its operands, and returns it or another. */
typedef const expr *rewriter(const expr *e, void *state);
const expr *rewrite(context *c, const expr *e, rewriter *change, void *state);
void rewrite_all(context *c, stmt *list, rewriter *change, void *state);

const expr *substitute(context *c, const expr *e, const variable *v, const expr *by);
void substitute_all(context *c, stmt *list, const variable *v, const expr *by);

/* ---- copy.c -------------------------------------------------------------------------------- */

/* It has the same variables, and the same statements within. */
stmt *copy_alone(context *c, const stmt *s);

/* It has new variables for all that the list declares, but the same arrays. */
stmt *copy_list(context *c, const stmt *list);

/* ---- print.c ------------------------------------------------------------------------------- */

const char *say_expr(context *c, const expr *e);
const char *say_type(allfold_type type);
const char *say_signature(context *c, const function *f);
void print_program(text *t, const program *p);

/* ---- interpret.c --------------------------------------------------------------------------- */

/* The bits of an expression with no load and no call, all of whose variables are listed. */
uint64_t evaluate(const expr *e, const variable *const *variables, const uint64_t *values);

typedef struct interpreter {
    context *context;
    uint64_t *values; /* by id: a variable's bits, or an array's address */
    allfold_comm *comm;
    /* For tests; it sees each access, and each BARRIER with no element. */
    void (*watch)(struct interpreter *in, const stmt *s, const expr *element, int64_t offset,
                  bool writes);
    /* If set, it runs each LAUNCH, DECLARE and ALLREDUCE, and arrays are not in this memory. */
    void (*delegate)(struct interpreter *in, const stmt *s);
} interpreter;

uint64_t value_of(interpreter *in, const stmt *s, const expr *e);
size_t bytes_of(interpreter *in, const array *a);

/* Runs every loop in order. The caller has set the parameters' values. */
void interpret(interpreter *in, const function *kernel, uint64_t *results);
