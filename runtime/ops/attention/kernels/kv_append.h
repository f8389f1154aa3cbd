/* Writes new keys and values into a cache.
 *
 * One thread writes one unit, and neighbouring threads take a token's K units and then its V units.
 */
#include "runtime/kernels/faults.h"
#include "runtime/kernels/tensor_io.h"

#include "runtime/ops/attention/kernels/kv_append_args.h"

DECLARE_ARGS(kv_append_args);

/* The prelude declares both, and a struct may not be empty. */
STRUCT(group_memory)
{
    uint unused;
};

STRUCT(thread_state)
{
    uint unused;
};

DECLARE_STATE();

#define NO_ROW 0xFFFFFFFFu

FUNCTION void write_block(uint64_t source, uint64_t target, uint column, uint dtype)
{
    uint64_t first = source + column * (SOURCE_DTYPE == DTYPE_F32 ? 4u : 2u);
    if (dtype == K_FORMAT)
        MEMBER_OF(K_FORMAT, write)(first, block_address(target, column, dtype));
    else
        MEMBER_OF(V_FORMAT, write)(first, block_address(target, column, dtype));
}

FUNCTION void write_unit(uint64_t source, uint64_t target, uint unit, uint dtype)
{
    if (IS_QUANTISED(dtype))
        write_block(source, target, unit * BLOCK_ELEMENTS(dtype), dtype);
    else if (dtype != DTYPE_F16)
        store_element(target, unit, dtype, load_element(source, unit, SOURCE_DTYPE));
    else if (SOURCE_DTYPE == DTYPE_F16)
        store_u16(target + unit * 2u, load_u16(source + unit * 2u));
    else
        store_u16(target + unit * 2u,
                  narrow_to_f16(bits_of(load_element(source, unit, SOURCE_DTYPE))));
}

/* Where a token goes: the cache's outer index and its row, or NO_ROW. An idle slot, which is no
 * fault, has a negative page, or negative positions for all its tokens. */
FUNCTION uint2 find_place(CONTEXT, uint batch, uint token)
{
    int start = 0;
    if (args.has_positions != 0u)
        start = load_index(args.views[APPEND_POSITIONS].address, batch);
    /* The clamp keeps the sum from wrapping around into the cache. */
    uint position = to_uint(min(max(start, -(1 << 30)), 1 << 30) + args.position + to_int(token));
    if (position >= args.capacity) {
        if (to_int(position) >= 0)
            report_fault(APPEND_FAULTS, FAULT_POSITIONS);
        return make_uint2(0u, NO_ROW);
    }
    uint2 place = make_uint2(batch, position);
    if (args.page_size != 0u) {
        uint64_t pages = row_address(args.views[APPEND_PAGE_TABLE], batch, 0u, 0u);
        uint page = load_u32(pages + position / args.page_size * 4u);
        if (page >= args.page_count) {
            if (to_int(page) >= 0)
                report_fault(APPEND_FAULTS, FAULT_PAGE_TABLE);
            return make_uint2(0u, NO_ROW);
        }
        place = make_uint2(page, position % args.page_size);
    }
    /* This token is stored, so the slot is not idle, and those before it were lost. */
    if (position == 0u && token != 0u)
        report_fault(APPEND_FAULTS, FAULT_POSITIONS);
    return place;
}

FUNCTION void append_unit(CONTEXT, uint group)
{
    uint index = group * GROUP_THREADS + thread_index();
    if (index >= args.unit_count)
        return;
    uint unit = index % (args.k_units + args.v_units);
    uint row = index / (args.k_units + args.v_units);
    uint head = row % args.head_count;
    uint token = row / args.head_count % args.token_count;
    uint batch = row / args.head_count / args.token_count;
    uint2 place = find_place(PASS, batch, token);
    if (place.y == NO_ROW)
        return;
    if (unit < args.k_units)
        write_unit(row_address(args.views[APPEND_K], batch, head, token),
                   row_address(args.views[APPEND_K_CACHE], place.x, head, place.y), unit, K_DTYPE);
    else
        write_unit(row_address(args.views[APPEND_V], batch, head, token),
                   row_address(args.views[APPEND_V_CACHE], place.x, head, place.y),
                   unit - args.k_units, V_DTYPE);
}

DEFINE_ENTRY(append_unit)
