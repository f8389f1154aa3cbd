#include "plan/matrix_layout.h"

#include "base/arithmetic.h"
#include "base/status.h"
#include "kernels/common.h"

#include "kernels/matrix_probe_args.h"

enum {
    CODE_DIGITS = 6,
    MAX_LANE_ELEMENTS = 1 << CODE_DIGITS,
    /* In shuffles for each accumulator element; a rough count of the loads, stores and waits. */
    SHARED_COST = 4
};

static uint32_t weight_of(uint32_t code, uint32_t bit)
{
    return (1u << (code >> 4 * bit & 15)) >> 1;
}

static uint32_t scatter(uint32_t code, uint32_t index)
{
    uint32_t position = 0;
    for (uint32_t bit = 0; bit < CODE_DIGITS; bit++)
        position |= (index >> bit & 1) * weight_of(code, bit);
    return position;
}

static uint32_t gather(uint32_t code, uint32_t position)
{
    uint32_t index = 0;
    for (uint32_t bit = 0; bit < CODE_DIGITS; bit++)
        index |= (uint32_t)((position & weight_of(code, bit)) != 0) << bit;
    return index;
}

static void set_weight(uint32_t *code, uint32_t bit, uint32_t weight)
{
    for (; weight; weight >>= 1)
        *code += 1u << 4 * bit;
}

static uint32_t count_bits(uint32_t value)
{
    uint32_t count = 0;
    for (; value; value >>= 1)
        count += value & 1;
    return count;
}

void ak_matrix_shape_define(const ak_matrix_shape *shape, ak_program_spec *spec)
{
    ak_spec_define(spec, "MATRIX_DTYPE", shape->dtype);
    ak_spec_define(spec, "MATRIX_M", shape->m);
    ak_spec_define(spec, "MATRIX_N", shape->n);
    ak_spec_define(spec, "MATRIX_K", shape->k);
}

void ak_matrix_probe_spec(const ak_matrix_shape *shape, uint32_t lane_count, ak_program_spec *spec)
{
    *spec = (ak_program_spec){.name = "matrix-probe",
                              .file = "shaders/matrix_probe.comp",
                              .group_threads = lane_count,
                              .subgroup_size = lane_count,
                              .view_count = 1,
                              .args_bytes = sizeof(matrix_probe_args)};
    ak_matrix_shape_define(shape, spec);
}

/* Reads the pattern off the indices with one bit set, then holds it against every element. An
 * operand may repeat elements across lanes; an accumulator may not, or row sums would too. */
static ak_element_map fit_map(const uint32_t *probed, uint32_t lane_count, uint32_t row_count,
                              uint32_t column_count, bool may_repeat)
{
    const ak_element_map none = {0};
    ak_element_map map = {.element_count = probed[0]};
    if (map.element_count >= PROBE_SLOTS || count_bits(map.element_count) != 1)
        return none;
    for (uint32_t bit = 0; 1u << bit < lane_count; bit++) {
        const uint32_t position = probed[(PROBE_SLOTS << bit) + 1];
        set_weight(&map.row_of_lane, bit, position >> 8 & 255);
        set_weight(&map.column_of_lane, bit, position & 255);
    }
    for (uint32_t bit = 0; 1u << bit < map.element_count; bit++) {
        const uint32_t position = probed[(1u << bit) + 1];
        set_weight(&map.row_of_element, bit, position >> 8 & 255);
        set_weight(&map.column_of_element, bit, position & 255);
    }
    uint32_t used_bits = 0;
    for (uint32_t bit = 0; bit < CODE_DIGITS; bit++)
        used_bits += (weight_of(map.row_of_lane, bit) || weight_of(map.column_of_lane, bit)) +
                     (weight_of(map.row_of_element, bit) || weight_of(map.column_of_element, bit));

    uint32_t last = 0;
    for (uint32_t lane = 0; lane < lane_count; lane++) {
        for (uint32_t i = 0; i < map.element_count; i++) {
            last = (scatter(map.row_of_lane, lane) | scatter(map.row_of_element, i)) << 8 |
                   scatter(map.column_of_lane, lane) | scatter(map.column_of_element, i);
            if (probed[lane * PROBE_SLOTS + 1 + i] != last)
                return none;
        }
    }
    const uint32_t size = row_count * column_count;
    const bool covers =
        last == ((row_count - 1) << 8 | (column_count - 1)) && 1u << used_bits == size;
    return covers && (may_repeat || lane_count * map.element_count == size) ? map : none;
}

void ak_matrix_layout_fit(const ak_matrix_shape *shape, uint32_t lane_count, const uint32_t *probed,
                          ak_matrix_layout *layout)
{
    const size_t use_words = (size_t)PROBE_MAX_LANES * PROBE_SLOTS;
    layout->accumulator = fit_map(probed, lane_count, shape->m, shape->n, false);
    layout->a = fit_map(probed + use_words, lane_count, shape->m, shape->k, true);
    layout->b = fit_map(probed + 2 * use_words, lane_count, shape->k, shape->n, true);
}

static ak_element_map transpose(ak_element_map map)
{
    return (ak_element_map){map.element_count, map.column_of_lane, map.column_of_element,
                            map.row_of_lane, map.row_of_element};
}

/* A layout of our own for the shared-memory path: lanes take rows first, then columns. */
static ak_element_map invent_map(uint32_t lane_count, uint32_t row_count, uint32_t column_count)
{
    ak_element_map map = {.element_count = row_count * column_count / lane_count};
    const uint32_t lane_bits = count_bits(lane_count - 1);
    const uint32_t row_bits = count_bits(row_count - 1);
    for (uint32_t bit = 0; 1u << bit < row_count * column_count; bit++) {
        const uint32_t weight = 1u << bit;
        const bool in_lane = bit < lane_bits;
        const uint32_t digit = in_lane ? bit : bit - lane_bits;
        if (weight < row_count)
            set_weight(in_lane ? &map.row_of_lane : &map.row_of_element, digit, weight);
        else
            set_weight(in_lane ? &map.column_of_lane : &map.column_of_element, digit,
                       weight >> row_bits);
    }
    return map;
}

/* Fills in the rest of a use whose shape, orientation and elements are set. Returns its cost in
 * shuffles for each accumulator element, or a negative number when it cannot work. */
static double complete_use(const ak_matrix_layout *layout, ak_matrix_use *use)
{
    const bool transposed = use->orientation == AK_ORIENTATION_TRANSPOSED;
    use->block_rows = transposed ? use->shape.n : use->shape.m;
    use->block_columns = transposed ? use->shape.m : use->shape.n;
    use->block_depth = use->shape.k;
    if (use->block_depth < use->block_columns ||
        use->block_rows * use->block_depth > MAX_LANE_ELEMENTS * use->lane_count)
        return -1;
    if (use->elements == AK_ELEMENTS_SHARED) {
        use->sum = invent_map(use->lane_count, use->block_rows, use->block_columns);
        use->operand = invent_map(use->lane_count, use->block_rows, use->block_depth);
    } else {
        use->sum = transposed ? transpose(layout->accumulator) : layout->accumulator;
        use->operand = transposed ? transpose(layout->b) : layout->a;
    }
    const ak_element_map *sum = &use->sum;
    const ak_element_map *operand = &use->operand;
    if (!sum->element_count || !operand->element_count)
        return -1;

    const uint32_t lane_rows = scatter(operand->row_of_lane, UINT32_MAX);
    const uint32_t lane_columns = scatter(operand->column_of_lane, UINT32_MAX);
    use->candidate_bits = lane_columns / use->block_columns * sum->element_count |
                          gather(sum->row_of_element, lane_rows) |
                          gather(sum->column_of_element, lane_columns);
    use->direct_handover =
        sum->row_of_lane == operand->row_of_lane && sum->column_of_lane == operand->column_of_lane;

    const double handed = (double)sum->element_count * use->block_depth / use->block_columns;
    const double handover =
        use->direct_handover ? 0
                             : (operand->element_count << count_bits(use->candidate_bits)) / handed;
    /* Rows that are spread over many lanes cost little: their maxima seldom move. */
    const double reduction = 0.1 * count_bits(scatter(sum->column_of_lane, UINT32_MAX));
    return handover + reduction + (use->elements == AK_ELEMENTS_SHARED ? SHARED_COST : 0);
}

ak_status ak_matrix_choose_use(const ak_matrix_shape *shape, uint32_t lane_count,
                               const ak_matrix_layout *layout, uint32_t orientation,
                               uint32_t elements, ak_matrix_use *use)
{
    double best_cost = -1;
    for (uint32_t choice = 0; choice < 4; choice++) {
        ak_matrix_use candidate = {.shape = *shape,
                                   .lane_count = lane_count,
                                   .orientation = AK_ORIENTATION_PLAIN + choice % 2,
                                   .elements = AK_ELEMENTS_IN_PLACE + choice / 2};
        if ((orientation && candidate.orientation != orientation) ||
            (elements && candidate.elements != elements))
            continue;
        const double cost = complete_use(layout, &candidate);
        if (cost >= 0 && (best_cost < 0 || cost < best_cost)) {
            best_cost = cost;
            *use = candidate;
        }
    }
    if (best_cost < 0)
        return ak_fail(AK_ERROR_UNSUPPORTED,
                       "the device's %ux%ux%u matrices do not allow that orientation and access",
                       shape->m, shape->n, shape->k);
    return AK_OK;
}

uint32_t ak_matrix_pool_bytes(const ak_matrix_use *use, uint32_t subgroup_count, uint32_t tile_rows,
                              uint32_t chunk_count)
{
    const uint32_t least = tile_rows * AK_MAX(use->block_depth / 8 | 1, use->block_columns / 4 + 2);
    const uint32_t exchange = use->block_rows * (4 * use->block_columns + 2 * use->block_depth);
    return 16 * AK_MAX(chunk_count, least) +
           (use->elements == AK_ELEMENTS_SHARED ? subgroup_count * exchange : 0);
}

uint32_t ak_matrix_run_order(const ak_matrix_use *use)
{
    const uint32_t of_lanes = scatter(use->sum.column_of_lane, use->lane_count - 1);
    uint32_t code = 0;
    uint32_t weights[2] = {1, use->block_depth >> count_bits(of_lanes)};
    for (uint32_t bit = 0; 1u << bit < use->block_depth; bit++) {
        uint32_t *weight = &weights[of_lanes >> bit & 1];
        set_weight(&code, bit, *weight);
        *weight *= 2;
    }
    return code;
}

void ak_matrix_use_define(const ak_matrix_use *use, ak_program_spec *spec)
{
    uint32_t slot_of_element = 0;
    uint32_t row_of_slot = 0;
    uint32_t slot_bits = 0;
    for (uint32_t bit = 0; bit < CODE_DIGITS; bit++) {
        const uint32_t weight = weight_of(use->sum.row_of_element, bit);
        if (weight) {
            set_weight(&slot_of_element, bit, 1u << slot_bits);
            set_weight(&row_of_slot, slot_bits++, weight);
        }
    }
    uint32_t index_of_candidate = 0;
    for (uint32_t weight = 1; weight <= use->candidate_bits; weight *= 2)
        set_weight(&index_of_candidate, count_bits(use->candidate_bits & (weight - 1)),
                   use->candidate_bits & weight);
    const ak_define defines[] = {
        {"TRANSPOSED", use->orientation == AK_ORIENTATION_TRANSPOSED},
        {"LAYOUT_KNOWN", use->elements == AK_ELEMENTS_IN_PLACE},
        {"DIRECT_HANDOVER", use->direct_handover},
        {"HANDOVER_CANDIDATES", 1u << count_bits(use->candidate_bits)},
        {"HANDOVER_INDEX_OF_CANDIDATE", index_of_candidate},
        {"HANDED_ELEMENTS", use->sum.element_count * use->block_depth / use->block_columns},
        {"SUM_ELEMENTS", use->sum.element_count},
        {"SUM_SLOTS", 1u << slot_bits},
        {"SUM_SLOT_OF_ELEMENT", slot_of_element},
        {"SUM_ROW_OF_SLOT", row_of_slot},
        {"SUM_ROW_OF_LANE", use->sum.row_of_lane},
        {"SUM_ROW_OF_ELEMENT", use->sum.row_of_element},
        {"SUM_COLUMN_OF_LANE", use->sum.column_of_lane},
        {"SUM_COLUMN_OF_ELEMENT", use->sum.column_of_element},
        {"OPERAND_ELEMENTS", use->operand.element_count},
        {"OPERAND_ROW_OF_LANE", use->operand.row_of_lane},
        {"OPERAND_ROW_OF_ELEMENT", use->operand.row_of_element},
        {"OPERAND_COLUMN_OF_LANE", use->operand.column_of_lane},
        {"OPERAND_COLUMN_OF_ELEMENT", use->operand.column_of_element},
    };
    ak_matrix_shape_define(&use->shape, spec);
    ak_spec_define_all(spec, defines, AK_COUNT(defines));
    spec->subgroup_size = use->lane_count;
}
