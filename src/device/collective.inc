/* ---- The kernel of one tile of a stream-ordered collective. CUDA only. --------------------------- *
 * collective.h describes the protocol, and has the same structs. Before this text, collective.c
 * defines its constants, and puts instances of fold.inc in three namespaces:
 *
 *     from_input      steps that read the caller's inputs
 *     from_offers     steps that read what the ranks wrote in phase 0
 *     from_replies    steps that read what they wrote in phase 1; only if PHASE_COUNT is 3 */

struct control {
    u64 started, finished, has_failed, unused[13];
    u64 flags[2][2][MAX_BLOCKS][MAX_RANKS];
};

struct host_status {
    u64 failure, timeout, abort_mask;
};

struct step {
    u64 in_first, out_first;
    u32 count, peer_mask;
    u8 phase, reads_input, writes_output, first_source;
};

struct header {
    u64 workspace, status, chunk_length, area_bytes, normed;
    u32 tag;
    u8 rank, size, first_phase, last_phase, step_count, spins, is_system_scope, unused[5];
};

struct peer_table {
    u64 workspaces[RANK_CAPACITY], inbound_slots[RANK_CAPACITY], outbound_slots[RANK_CAPACITY];
};

struct step_table {
    step at[2 * RANK_CAPACITY + 1];
};

struct buffer_table {
    u64 inputs[BUFFER_CAPACITY], outputs[BUFFER_CAPACITY];
};

/* ---- Memory ordering. The scope is the device, or with `is_system_scope` all devices and the host. */

#ifdef __CUDA_ARCH__
AF_INLINE u64 af_load_acquire(const u64 *address, bool is_system_scope) {
    u64 value;
    if (is_system_scope)
        asm volatile("ld.acquire.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(address) : "memory");
    else
        asm volatile("ld.acquire.gpu.global.u64 %0, [%1];" : "=l"(value) : "l"(address) : "memory");
    return value;
}

AF_INLINE void af_store_release(u64 *address, u64 value, bool is_system_scope) {
    if (is_system_scope)
        asm volatile("st.release.sys.global.u64 [%0], %1;" :: "l"(address), "l"(value) : "memory");
    else
        asm volatile("st.release.gpu.global.u64 [%0], %1;" :: "l"(address), "l"(value) : "memory");
}

AF_INLINE u64 af_load_relaxed(const u64 *address) {
    u64 value;
    asm volatile("ld.relaxed.gpu.global.u64 %0, [%1];" : "=l"(value) : "l"(address) : "memory");
    return value;
}

AF_INLINE u64 af_get_nanoseconds() {
    u64 value;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(value));
    return value;
}

#define af_add_relaxed atomicAdd
#endif

/* ---- Failure ------------------------------------------------------------------------------------ */

/* Only the first failure reaches the host. */
AF_INLINE void report_failure(const header &p, u64 cause, u64 peer, u64 peer_tag) {
    if (atomicExch(&AF_ADDRESS(control, p.workspace)->has_failed, 1ull) == 0)
        af_store_release(&AF_ADDRESS(host_status, p.status)->failure,
                         ((cause << 8 | peer) << TAG_BITS | p.tag) << TAG_BITS | peer_tag, true);
}

/* All ones are a NaN in every float type. */
AF_INLINE void poison_range(u64 buffer, view v, u64 columns, u64 begin, u64 end) {
    NO_UNROLL for (u64 index = begin + af_lane; index < end; index += af_lanes)
        AF_ADDRESS(OUTPUT_BITS, buffer)[get_offset(v, columns, index)] = (OUTPUT_BITS)-1;
}

AF_INLINE void poison_outputs(const header &p, const pass &arguments, const step_table &steps, const buffer_table &b) {
    NO_UNROLL for (int i = 0; i < p.step_count; i++) {
        const step &s = steps.at[i];
        const u64 begin = s.out_first + af_block * p.chunk_length;
        const u64 end = af_min_u64(begin + p.chunk_length, s.out_first + s.count);
        NO_UNROLL for (int k = 0; s.writes_output && k < arguments.destination_count + (p.normed != 0); k++) {
            const bool is_normed = k == arguments.destination_count;
            poison_range(is_normed ? p.normed : b.outputs[k], is_normed ? arguments.normed_view : arguments.out,
                         arguments.columns, begin, end);
        }
    }
}

/* ---- Synchronization ---------------------------------------------------------------------------- */

/* The blocks of any launch add MAX_BLOCKS to a counter in all. */
AF_INLINE u64 get_counter_increment() {
    return af_block ? 1 : MAX_BLOCKS - af_blocks + 1;
}

/* Returns the tile's sequence number, from 1, or 0 after a failure. */
AF_INLINE u64 begin_tile(const header &p) {
    control *const own = AF_ADDRESS(control, p.workspace);
    const u64 finished = af_load_relaxed(&own->finished), has_failed = af_load_relaxed(&own->has_failed);
    const u64 sequence = p.first_phase ? af_load_relaxed(&own->started) / MAX_BLOCKS
                                       : af_add_relaxed(&own->started, get_counter_increment()) / MAX_BLOCKS + 1;
    if (has_failed)
        return 0;
    if (finished / MAX_BLOCKS + 1 >= sequence)
        return sequence;
    report_failure(p, CONCURRENT_LAUNCH, p.rank, 0);
    return 0;
}

AF_INLINE u64 *get_flag(u64 workspace, u64 sequence, int phase, int block, int sender) {
    return &AF_ADDRESS(control, workspace)->flags[sequence % 2][phase][block][sender];
}

/* A peer that runs another call may have fewer blocks, so only its first flag is sure to show that. */
AF_INLINE void report_missing_flag(const header &p, u64 sequence, int peer, u64 cause) {
    const u64 first_flag = af_load_acquire(get_flag(p.workspace, sequence, 0, 0, peer), true);
    const u64 peer_tag = first_flag ^ sequence << TAG_BITS;
    if (peer_tag >> TAG_BITS == 0 && peer_tag != p.tag)
        report_failure(p, ORDER_MISMATCH, peer, peer_tag);
    else
        report_failure(p, cause, peer, 0);
}

/* The host's memory is far away, so only one spin in 1,024 reads it. Without `spins`, the stream has
 * already waited for the peer, and a missing flag means that the host ended that wait. */
AF_INLINE bool wait_for_peer(const header &p, u64 sequence, int phase, int peer) {
    const u64 *const flag = get_flag(p.workspace, sequence, phase, af_block, peer);
    const u64 expected = sequence << TAG_BITS | p.tag;
    u64 start_time = 0, cause = p.spins ? 0 : ABORTED;
    NO_UNROLL for (u32 spin_count = 1;; spin_count++) {
        const u64 value = af_load_acquire(flag, p.is_system_scope);
        if (value == expected)
            return true;
        if (cause || (value ^ expected) >> TAG_BITS == 0) {
            report_missing_flag(p, sequence, peer, cause ? cause : ABORTED);
            return false;
        }
        if (spin_count % 1024)
            continue;
        const host_status *const status = AF_ADDRESS(const host_status, p.status);
        const u64 now = af_get_nanoseconds();
        start_time = start_time ? start_time : now;
        if (af_load_acquire(&status->abort_mask, true) >> peer & 1 ||
            af_load_relaxed(&AF_ADDRESS(control, p.workspace)->has_failed))
            cause = ABORTED;
        else if (now > start_time && now - start_time > af_load_acquire(&status->timeout, true))
            cause = TIMED_OUT;
    }
}

/* ---- Steps -------------------------------------------------------------------------------------- */

/* In bytes. Phase 0 writes the offers, and phase 1 the replies. */
AF_INLINE u64 get_area_offset(const header &p, u64 sequence, int phase) {
    return (2 * (sequence % 2) + phase) * p.area_bytes;
}

AF_INLINE void run_step(const header &p, pass a, const peer_table &peers, const step &s, const buffer_table &b,
                        u64 sequence) {
    const u64 begin = af_block * p.chunk_length, end = af_min_u64(begin + p.chunk_length, s.count);
    if (begin >= end)
        return;
    tables t = {b.inputs, b.outputs, &p.normed, peers.outbound_slots, 0, s.peer_mask};
    if (!HAS_STRIDES)
        a.in.column = a.out.column = a.residual_view.column = a.normed_view.column = 0;
    a.out.first = a.residual_view.first = a.normed_view.first = s.out_first;
    a.destination_count = s.writes_output ? a.destination_count : 0;
    if (s.reads_input) {
        a.in.first = s.in_first;
        a.source_count = HAS_ONE_INPUT ? 1 : a.source_count;
        a.residual = 0, a.residual_view = view{};
        a.out = s.writes_output ? a.out : view{};
        t.peer_first = get_area_offset(p, sequence, 0) / WIRE_BYTES;
        from_input::run_in_block(&a, &t, begin, end, AF_SHARED_ARGUMENTS);
        return;
    }
    t.sources = peers.inbound_slots + s.first_source;
    a.source_count = OFFER_COUNT;
#if PHASE_COUNT == 3
    if (s.phase == 2) {
        a.in = view{get_area_offset(p, sequence, 1) / sizeof(OUTPUT_BITS)};
        a.source_count = 1, t.peer_mask = 0;
        from_replies::run_in_block(&a, &t, begin, end, AF_SHARED_ARGUMENTS);
        return;
    }
    t.peer_first = get_area_offset(p, sequence, 1) / sizeof(OUTPUT_BITS);
#else
    t.peer_mask = 0;
#endif
    a.in = view{get_area_offset(p, sequence, 0) / WIRE_BYTES};
    from_offers::run_in_block(&a, &t, begin, end, AF_SHARED_ARGUMENTS);
}

/* Lane r of the first warp signals rank r, and waits for it. */
AF_KERNEL(allfold_collective, MAX_LANES, AF_CONSTANT header p, AF_CONSTANT pass arguments,
          AF_CONSTANT buffer_table b, AF_CONSTANT peer_table peers, AF_CONSTANT step_table steps) {
    u64 *const shared_sequence = (u64 *)af_shared + 32; /* after the sums of RMSNorm */
    if (af_lane == 0)
        *shared_sequence = begin_tile(p);
    af_barrier();
    const u64 sequence = *shared_sequence;
    const bool has_peer = af_lane < p.size && af_lane != p.rank;
    int has_failed = !sequence;
    NO_UNROLL for (int phase = p.first_phase, i = 0; phase <= p.last_phase && !has_failed; phase++) {
        if (phase > 0) {
            has_failed = has_peer && !wait_for_peer(p, sequence, phase - 1, af_lane);
            AF_BARRIER_OR(has_failed);
            if (has_failed)
                break;
        }
        NO_UNROLL for (; i < p.step_count && steps.at[i].phase <= phase; i++)
            if (steps.at[i].phase == phase)
                run_step(p, arguments, peers, steps.at[i], b, sequence);
        if (phase + 1 < PHASE_COUNT) {
            af_barrier();
            if (has_peer)
                af_store_release(get_flag(peers.workspaces[af_lane], sequence, phase, af_block, p.rank),
                                 sequence << TAG_BITS | p.tag, p.is_system_scope);
            __syncwarp(~0u);
        }
    }
    if (has_failed)
        poison_outputs(p, arguments, steps, b);
    if (af_lane == 0 && p.last_phase + 1 == PHASE_COUNT)
        af_add_relaxed(&AF_ADDRESS(control, p.workspace)->finished, get_counter_increment());
}
