/* What the delta rule's kernels share: which tokens a group takes, and where its state lies. */
#ifndef AK_KERNELS_DELTA_PIECE_H
#define AK_KERNELS_DELTA_PIECE_H

#include "runtime/kernels/faults.h"
#include "runtime/kernels/operand_chunks.h"
#include "runtime/kernels/quotient.h"
#include "runtime/kernels/repeat.h"
#include "runtime/kernels/scores.h"

#include "runtime/ops/delta/kernels/delta_args.h"

DECLARE_ARGS(delta_args);

#ifndef IMPOSSIBLE_CALLS
#define IMPOSSIBLE_CALLS 0u
#endif
#define HAS(flag) ((args.flags & ((flag) & ~IMPOSSIBLE_CALLS)) != 0u)
#define NORM_FLOOR 1e-6f

STRUCT(piece)
{
    uint batch;
    uint head;
    uint key_head;
    uint start; /* of the sequence among packed ones */
    uint token_total;
    uint begin; /* these two count from `start` */
    uint stop;
    bool is_broken; /* its numbers are out of range, so it has no tokens */
};

/* Starts are read as unsigned, so a negative one is too large. */
FUNCTION uint load_start(CONTEXT, uint index)
{
    return to_uint(load_index(args.views[DELTA_STARTS].address, smaller(index, args.batch_count)));
}

/* The first of a sequence's chunks that starts at `place` or later. */
FUNCTION uint chunk_from(CONTEXT, uint start, uint place)
{
    return (max(place, start) - start + args.chunk_mask) & ~args.chunk_mask;
}

FUNCTION piece locate_piece(CONTEXT, uint batch, uint head)
{
    piece own;
    own.batch = batch;
    own.head = head;
    own.key_head = HAS(DELTA_TILED) ? REMAINDER(head, key_divisor) : QUOTIENT(head, key_divisor);
    own.start = 0u;
    uint end = args.token_total;
    if (HAS(DELTA_PACKED)) {
        own.start = load_start(PASS, batch);
        end = load_start(PASS, batch + 1u);
    }
    own.is_broken = own.start > end || end > args.token_total;
    own.token_total = own.is_broken ? 0u : end - own.start;
    uint body =
        own.token_total - smaller(own.token_total, args.chunk_mask != 0u ? args.history_count : 0u);
    own.begin = smaller(chunk_from(PASS, own.start, args.first), body);
    own.stop = smaller(chunk_from(PASS, own.start, args.end), body);
    if (HAS(DELTA_TAKES_TAIL)) {
        own.begin = body;
        own.stop = own.token_total;
    }
    return own;
}

/* For launches whose groups are strips of columns, head by head. */
FUNCTION piece locate_strip(CONTEXT, uint group)
{
    uint head = QUOTIENT(group, head_groups);
    return locate_piece(PASS, QUOTIENT(head, head_count), REMAINDER(head, head_count));
}

#define TOKEN_ROW(own, view, token)                                                   \
    row_address(args.views[view], (own).batch,                                        \
                (view) == DELTA_Q || (view) == DELTA_K ? (own).key_head : (own).head, \
                (own).start + (token))

STRUCT(state_place)
{
    uint64_t address;
    uint64_t channel_stride;
    uint64_t column_stride;
    bool exists;
};

FUNCTION state_place place_state(CONTEXT, tensor_view view, uint batch, uint head, bool exists)
{
    state_place place = {row_address(view, batch, head, 0u),
                         HAS(DELTA_TRANSPOSED) ? to_u64(4u) : view.row_stride,
                         HAS(DELTA_TRANSPOSED) ? view.row_stride : to_u64(4u), exists};
    return place;
}

#define STATE_PLACE(view, batch, own, exists) \
    place_state(PASS, args.views[view], batch, (own).head, exists)

FUNCTION state_place state_before(CONTEXT, piece own)
{
    state_place given = STATE_PLACE(DELTA_STATE, own.batch, own, HAS(DELTA_LOADS_STATE));
    state_place carried = STATE_PLACE(DELTA_CARRY, own.batch, own, true);
    if (own.begin == 0u)
        return given;
    return carried;
}

FUNCTION state_place state_after(CONTEXT, piece own)
{
    state_place given = STATE_PLACE(DELTA_FINAL_STATE, own.batch, own, HAS(DELTA_STORES_STATE));
    state_place carried = STATE_PLACE(DELTA_CARRY, own.batch, own, true);
    if (own.stop == own.token_total)
        return given;
    return carried;
}

FUNCTION uint64_t state_element(CONTEXT, state_place place, uint channel, uint column)
{
    return (place.address + column * place.column_stride) + channel * place.channel_stride;
}

/* 0 outside the state. It does not branch, so that many loads can be in flight. */
FUNCTION float load_state_element(CONTEXT, state_place place, uint channel, uint column)
{
    uint bits = load_u32(state_element(PASS, place, smaller(channel, args.key_size - 1u),
                                       smaller(column, args.value_size - 1u)));
    return float_of(bits &
                    (0u - to_uint(channel < args.key_size) * to_uint(column < args.value_size)));
}

FUNCTION void store_state_element(CONTEXT, state_place place, uint channel, uint column,
                                  float value)
{
    if (channel < args.key_size)
        store_u32(state_element(PASS, place, channel, column), bits_of(value));
}

#define SPOILT_WORD(own, column) \
    (row_address(args.views[DELTA_SPOILT], (own).batch, (own).head, 0u) + (column)*4u)

FUNCTION float decay_of(float gate)
{
    return is_minus_infinity(gate) ? 0.0f : fast_exp2(gate * LOG2_E);
}

FUNCTION float4 decays_of(float4 gates)
{
    return make_float4(decay_of(gates.x), decay_of(gates.y), decay_of(gates.z), decay_of(gates.w));
}

FUNCTION float norm_factor(CONTEXT, float square_sum)
{
    return HAS(DELTA_NORMALIZES) ? 1.0f / sqrt(square_sum + NORM_FLOOR) : 1.0f;
}

#endif
