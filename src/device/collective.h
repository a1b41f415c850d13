/* The kernel that runs one tile of a stream-ordered collective: collective.inc. CUDA only.
 *
 * Each rank has a workspace on its device, which its peers write and only it reads: a control block
 * and four staging areas, each with a slot for every sender. A tile has two or three phases, which
 * are the stages of its plan. Block b of every rank handles chunk b of each step. After a phase it
 * stores a flag in every peer's control block with release semantics, and before the next it loads
 * every peer's flag with acquire semantics.
 *
 * A flag holds the tile's sequence number and the call's tag. The kernel takes the sequence number
 * from a counter in the control block, so that each replay of a graph gets a new one. The tag is
 * fixed at launch or capture, so a differing tag shows that ranks run their calls in different
 * orders.
 *
 * Odd and even sequence numbers use separate areas and flags. A rank can start tile n + 2 only
 * after it has seen every peer's flag of tile n + 1, so no peer is still reading tile n. */
#pragma once

#include <stdatomic.h>

#include "device/fold.h"

enum { AF_MAX_DEVICE_RANKS = 32, AF_MAX_BLOCKS = 128, AF_TAG_BITS = 24 };

/* The start of a workspace, zeroed at first. */
typedef struct af_control_block {
    uint64_t started, finished; /* each tile adds AF_MAX_BLOCKS to both */
    uint64_t has_failed;        /* from then on, kernels only poison their outputs */
    uint64_t unused[13];
    uint64_t flags[2][2][AF_MAX_BLOCKS][AF_MAX_DEVICE_RANKS]; /* by parity, phase, block, sender */
} af_control_block;

/* In host memory that the device can access. A kernel uses it only after a long spin. */
typedef struct af_host_status {
    _Atomic uint64_t failure;    /* from the kernel: see af_decode_failure */
    _Atomic uint64_t timeout;    /* of one wait, in nanoseconds */
    _Atomic uint64_t abort_mask; /* the ranks that a kernel must stop waiting for */
} af_host_status;

typedef enum af_failure_cause {
    AF_CAUSE_ABORTED = 1,
    AF_CAUSE_TIMED_OUT,
    AF_CAUSE_ORDER_MISMATCH,
    AF_CAUSE_CONCURRENT_LAUNCH
} af_failure_cause;

typedef struct af_kernel_failure {
    af_failure_cause cause;
    int peer;
    unsigned tag, peer_tag;
} af_kernel_failure;

static inline af_kernel_failure af_decode_failure(uint64_t word) {
    const unsigned tag_mask = (1U << AF_TAG_BITS) - 1;
    return (af_kernel_failure){.cause = word >> (2 * AF_TAG_BITS + 8),
                               .peer = (uint8_t)(word >> 2 * AF_TAG_BITS),
                               .tag = word >> AF_TAG_BITS & tag_mask,
                               .peer_tag = word & tag_mask};
}

/* One step of a plan, with its element ranges. */
typedef struct af_kernel_step {
    uint64_t in_first, out_first; /* in the caller's buffers */
    uint32_t count;
    uint32_t peer_mask; /* the ranks whose staging areas get the result */
    uint8_t phase;
    bool reads_input, writes_output;
    uint8_t first_source; /* the first sender whose slot it reads otherwise */
} af_kernel_step;

/* The compile-time arguments. A variant whose `in` is zero is not used. */
typedef struct af_collective_variant {
    af_fold_variant from_input, from_offers, from_replies;
    uint8_t rank_capacity, buffer_capacity; /* the table lengths, to keep the arguments short */
    uint8_t offer_count;                    /* the sources of a step from_offers */
    bool has_one_input, has_strides;
} af_collective_variant;

typedef struct af_collective_header {
    void *workspace;
    af_host_status *status; /* as the device addresses it */
    uint64_t chunk_length;  /* the elements of a step that one block handles */
    uint64_t area_bytes;
    void *normed;
    uint32_t tag;
    uint8_t rank, size, first_phase, last_phase, step_count;
    bool spins;           /* else the stream waits for the peers between launches */
    bool is_system_scope; /* some peer is on another device */
    uint8_t unused[5];
} af_collective_header;

/* One launch. */
typedef struct af_collective_tile {
    af_collective_header header;
    af_collective_variant variant;
    af_program *program;
    int block_count, lanes;
    size_t slot_bytes;
    void *const *workspaces; /* of all ranks, as this device addresses them */
    af_device_pass pass;     /* the caller's buffers, the epilogue and the divisor */
    af_kernel_step steps[2 * AF_MAX_DEVICE_RANKS + 1];
} af_collective_tile;

static inline int af_get_phase_count(const af_collective_variant *variant) {
    return variant->from_replies.in ? 3 : 2;
}

int af_get_max_collective_lanes(const af_collective_variant *variant);

/* Its key is an af_collective_variant. */
extern const af_program_kind af_collective_program;

allfold_status af_launch_collective(allfold_stream stream, const af_collective_tile *tile);
