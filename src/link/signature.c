#include "link/signature.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/sys.h"
#include "fold/types.h"

const char *af_kind_name(int kind) {
    static const char *const names[AF_KINDS] = {"nothing",
                                                "allreduce",
                                                "reduce",
                                                "reduce_scatter",
                                                "allgather",
                                                "broadcast",
                                                "gather",
                                                "scatter",
                                                "alltoall",
                                                "barrier",
                                                "send",
                                                "receive",
                                                "init (with a network link)",
                                                "alloc",
                                                "split",
                                                "set_threads",
                                                "refused"};
    return names[kind];
}

/* The last fields are not arguments of the call, but follow from them. */
enum { MOST_FIELDS = 21, DERIVED_FIELDS = 3 };

typedef struct description {
    int count;
    struct {
        const char *name;
        char value[32];
    } fields[MOST_FIELDS];
} description;

#define DESCRIBE(d, field, ...)                                                                    \
    ((d)->fields[(d)->count].name = (field),                                                       \
     snprintf((d)->fields[(d)->count++].value, sizeof(d)->fields[0].value, __VA_ARGS__))

static const char *yes_if(unsigned bits) {
    return bits ? "yes" : "no";
}

/* In the order of blame: the algorithm follows from the rest unless a setting forces it. */
static void describe(description *d, const af_signature *signature) {
    const af_headline *h = &signature->headline;
    const af_detail *more = &signature->detail;
    const char *residual = more->epilogue & ALLFOLD_RESIDUAL_ROW ? "one row" : "full";
    DESCRIBE(d, "kind", "%s", af_kind_name(h->kind));
    DESCRIBE(d, "type", "%s", af_types[h->type].name);
    DESCRIBE(d, "op", "%s", af_ops[h->op].name);
    DESCRIBE(d, "ALLFOLD_UNEVEN", "%s", yes_if(h->form & (AF_FORM_UNEVEN | AF_FORM_DEVICE_UNEVEN)));
    DESCRIBE(d, "streams", "%s", h->form & AF_FORM_DEVICE ? "set" : "NULL");
    DESCRIBE(d, "ALLFOLD_STREAM_ORDERED", "%s", yes_if(h->form & AF_FORM_STREAM_ORDERED));
    DESCRIBE(d, "graph capture", "%s", yes_if(h->form & AF_FORM_CAPTURED));
    DESCRIBE(d, "count", "%" PRIu64, h->count);
    DESCRIBE(d, "root", "%d", h->root);
    DESCRIBE(d, "out_type", "%s", af_types[more->out_type ? more->out_type : h->type].name);
    DESCRIBE(d, "element_size", "%d", more->element_size);
    DESCRIBE(d, "inputs", "%" PRIu64, more->extra_inputs + 1);
    DESCRIBE(d, "residual", "%s", more->epilogue & AF_HAS_RESIDUAL ? residual : "none");
    DESCRIBE(d, "weight", "%s", af_types[more->weight_type].name);
    DESCRIBE(d, "columns", "%" PRIu64, more->columns);
    DESCRIBE(d, "eps", "%.17g", more->eps);
    DESCRIBE(d, "ALLFOLD_ROUND_BEFORE_WEIGHT", "%s",
             yes_if(more->epilogue & ALLFOLD_ROUND_BEFORE_WEIGHT));
    DESCRIBE(d, "ALLFOLD_EQUAL_ON_ALL_RANKS", "%s",
             yes_if(more->epilogue & ALLFOLD_EQUAL_ON_ALL_RANKS));
    DESCRIBE(d, "the algorithm (see ALLFOLD_ALGORITHM)", "number %d", h->algorithm);
    DESCRIBE(d, "the checksum of residual, which must be equal on all ranks,", "0x%04x",
             more->residual_checksum);
    DESCRIBE(d, "the checksum of weight, which must be equal on all ranks,", "0x%04x",
             more->weight_checksum);
}

bool af_signature_is_valid(const af_signature *s) {
    return s->headline.kind < AF_KINDS && s->headline.type < AF_TYPES && s->headline.op < AF_OPS &&
           s->detail.out_type < AF_TYPES && s->detail.weight_type < AF_TYPES;
}

af_call_name af_name_call(int kind, uint64_t number) {
    af_call_name name;
    snprintf(name.text, sizeof name.text, number ? "%s (call %" PRIu64 ")" : "%s",
             af_kind_name(kind), number);
    return name;
}

/* Appends the call, with the fields that are not as in a blank one. */
static void show_call(int rank, const description *d) {
    description blank = {};
    describe(&blank, &(af_signature){});
    af_set_message("%s; rank %d called %s(", allfold_last_error(), rank, d->fields[0].value);
    const char *comma = "";
    for (int i = 1; i < d->count - DERIVED_FIELDS; i++) {
        const description *usual = strcmp(d->fields[i].name, "out_type") ? &blank : d;
        if (strcmp(d->fields[i].value, usual->fields[usual == d ? 1 : i].value) != 0) {
            af_set_message("%s%s%s=%s", allfold_last_error(), comma, d->fields[i].name,
                           d->fields[i].value);
            comma = ", ";
        }
    }
    af_set_message("%s)", allfold_last_error());
}

static bool is_refused(af_party party) {
    return party.signature->headline.kind == AF_KIND_REFUSED;
}

allfold_status af_calls_differ(uint64_t number, af_party own, af_party other) {
    const af_party refuser = is_refused(own) ? own : other;
    const af_call_name name =
        af_name_call((is_refused(own) ? other : own).signature->headline.kind, number);
    if (is_refused(refuser))
        return af_fail(ALLFOLD_ERROR_MISMATCH, "%s: rank %d passed a bad argument: %.*s", name.text,
                       refuser.rank, AF_MESSAGE_BYTES, refuser.refusal);

    const af_party a = own.rank < other.rank ? own : other, b = own.rank < other.rank ? other : own;
    description low = {}, high = {};
    describe(&low, a.signature);
    describe(&high, b.signature);
    int i = 0;
    while (i < low.count - 1 && strcmp(low.fields[i].value, high.fields[i].value) == 0)
        i++;
    af_set_message("%s: %s is %s on rank %d but %s on rank %d", name.text, low.fields[i].name,
                   low.fields[i].value, a.rank, high.fields[i].value, b.rank);
    show_call(a.rank, &low);
    show_call(b.rank, &high);
    return ALLFOLD_ERROR_MISMATCH;
}

void af_show_last_call(int rank, int kind, uint64_t number) {
    af_set_message("%s; rank %d last called %s", allfold_last_error(), rank,
                   number ? af_name_call(kind % AF_KINDS, number).text : "nothing");
}

allfold_status af_call_timed_out(const char *doing, int64_t timeout, af_rank_list *ranks,
                                 bool arrived) {
    return af_fail(ALLFOLD_ERROR_TIMEOUT, "%s: timed out after %g s waiting for %s to %s", doing,
                   af_seconds(timeout), af_rank_list_text(ranks),
                   arrived ? "go on" : "make the call");
}
