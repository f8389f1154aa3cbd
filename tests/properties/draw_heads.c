/* Random cases of the operations on heads: attention, its cache, and linear attention. */
#include "properties/draw.h"
#include "support/cases.h"

enum {
    /* Multiplications in one call, beyond which a software driver takes over a moment. */
    WORK_BUDGET = 1 << 22,
    SURVEYED_SCORES = 1 << 18
};

static ak_dtype draw_format(dice *source)
{
    return (ak_dtype)roll(source, AK_Q8_0, AK_F8_E4M3);
}

static ak_dtype draw_cache_dtype(dice *source)
{
    return one_in(source, 4)   ? draw_format(source)
           : one_in(source, 6) ? draw_float_dtype(source)
                               : 0;
}

static int64_t draw_head_size(dice *source, ak_dtype dtype)
{
    int64_t unit =
        dtype >= AK_Q8_0 ? element_type_of(dtype)->block_elements : PICK(source, 1, 8, 8);
    int64_t most = one_in(source, 6) ? AK_MAX_HEAD_SIZE : 96;
    return unit * roll(source, 1, most / unit);
}

static void draw_head_sizes(dice *source, test_case *row)
{
    row->shape.head_size = draw_head_size(source, row->k_dtype);
    bool differs = one_in(source, 2) || row->v_dtype >= AK_Q8_0;
    row->value_head_size = differs ? draw_head_size(source, row->v_dtype) : row->shape.head_size;
}

static void draw_window_side(dice *call, int64_t kv_len, option_value *side)
{
    if (one_in(call, 3)) {
        int64_t size = one_in(call, 8) ? PICK(call, -1, INT32_MAX) : draw_length(call, kv_len + 9);
        *side = (option_value){true, .whole = (int32_t)size};
    }
}

static void draw_visibility(dice *call, test_case *row)
{
    const case_shape *shape = &row->shape;
    row->options.own[ATTENTION_CAUSAL].set = one_in(call, 2);
    draw_window_side(call, shape->kv_len, &row->options.own[ATTENTION_WINDOW_LEFT]);
    draw_window_side(call, shape->kv_len, &row->options.own[ATTENTION_WINDOW_RIGHT]);
    if (one_in(call, 3)) {
        int64_t offset = one_in(call, 3) ? 0 : roll(call, -shape->q_len - 2, shape->kv_len + 2);
        row->options.own[ATTENTION_OFFSET] = (option_value){true, .whole = (int32_t)offset};
    }
}

static void draw_attention_shape(dice *call, test_case *row)
{
    case_shape *shape = &row->shape;
    int64_t dims = shape->head_size + row->value_head_size;
    if (row->mask_dtype && dims <= 128 && one_in(call, 12)) {
        shape->batch = shape->head_count = shape->kv_head_count = 1;
        shape->q_len = roll(call, 200, 600);
        shape->kv_len = SURVEYED_SCORES / shape->q_len + roll(call, 1, 8);
        return;
    }
    int64_t work = 0;
    do {
        shape->batch = PICK(call, 1, 1, 2, 3, MAX_SEQUENCES);
        shape->kv_head_count = roll(call, 1, 3);
        shape->head_count = shape->kv_head_count * PICK(call, 1, 1, 2, 3, 5, 8);
        shape->q_len = one_in(call, 3) ? draw_length(call, 16) : roll(call, 17, 150);
        shape->kv_len = draw_length(call, one_in(call, 5) ? 1500 : 200);
        work = shape->batch * shape->head_count * (shape->q_len + 8) * (shape->kv_len + 32) * dims;
    } while (work > WORK_BUDGET);
}

static length_list draw_lengths(dice *call, int64_t count, int64_t most, int32_t *lengths)
{
    for (int64_t index = 0; index < count; index++) {
        lengths[index] = (int32_t)(one_in(call, 4) ? PICK(call, 0, most) : roll(call, 0, most));
    }
    return (length_list){lengths, count};
}

static void draw_sequences(dice *call, drawn_case *drawn)
{
    test_case *row = &drawn->row;
    const case_shape *shape = &row->shape;
    bool packed = !row->mask_dtype && !row->page_size && one_in(call, 4);
    row->options.layout = packed ? LAYOUT_THD : LAYOUT_BHSD;
    if (packed) {
        row->q_lens = draw_lengths(call, shape->batch, shape->q_len, drawn->q_lens);
        row->spare_rows = one_in(call, 3) ? roll_size(call, 1, 70) : 0;
    } else if (one_in(call, 3)) {
        row->options.own[ATTENTION_KV_LEN] =
            (option_value){true, .whole = (int32_t)roll(call, 0, shape->kv_len)};
    }
    if (one_in(call, 2)) {
        row->kv_lens = draw_lengths(call, shape->batch, shape->kv_len, drawn->kv_lens);
    }
}

static void draw_mask_periods(dice *call, drawn_case *drawn)
{
    const test_case *row = &drawn->row;
    for (char *axis = drawn->mask_axes; row->options.own[ATTENTION_TILED_MASK].set && *axis;
         axis++) {
        int64_t full = *axis == 'b' ? row->shape.batch : *axis == 'h' ? row->shape.head_count : 1;
        int64_t period = roll(call, 2, 3);
        if (full % period == 0) {
            *axis = (char)('0' + period);
        }
    }
}

static void draw_either_pass(dice *program, dice *call, drawn_case *drawn)
{
    test_case *row = &drawn->row;
    row->dtype = draw_float_dtype(program);
    row->mask_dtype = draw_mask_dtype(program);
    draw_head_sizes(program, row);
    bool takes_factors = row->mask_dtype && row->mask_dtype != AK_BOOL && one_in(program, 3);
    row->flags |= takes_factors ? CASE_MASK_FACTORS : one_in(program, 4) ? CASE_ALIBI : 0;
    row->options.own[ATTENTION_TILED_MASK].set = row->mask_dtype && one_in(program, 3);
    row->options.own[ATTENTION_SOFTCAP].real =
        one_in(program, 4) ? (float)roll_real(call, 1, 50) : 0;
    if (one_in(program, 5)) {
        row->options.own[ATTENTION_DROPOUT] =
            (option_value){true, .real = (float)roll_real(call, 0.01, 0.95)};
        row->options.own[ATTENTION_SEED] =
            (option_value){true, .wide = (uint64_t)roll(call, 0, INT32_MAX) * 0x100000001U};
    }
    row->options.scale = draw_scale(call, !one_in(program, 6));
    row->options.scale.real *= 2 / sqrtf((float)row->shape.head_size);

    draw_attention_shape(call, row);
    if (row->page_size) {
        row->shape.kv_len += row->page_size - row->shape.kv_len % row->page_size;
    }
    draw_sequences(call, drawn);
    draw_visibility(call, row);
    draw_mask(call, AK_MAX_RANK, drawn);
    draw_mask_periods(call, drawn);
    row->flags |= one_in(call, 3) ? CASE_SINKS : 0;
    row->options.own[ATTENTION_WITHOUT_LSE].set = one_in(call, 4);
    row->options.own[ATTENTION_ANY_Q_LEN].set = one_in(call, 3);
    row->options.planned_length = one_in(call, 4) ? (int32_t)roll_size(call, 1, 5000) : 0;
    row->splits = one_in(call, 4) ? (uint32_t)roll_size(call, 1, 20) : 0;
    if (one_in(call, 2)) {
        row->values[ATTENTION_Q] = (pattern){.kind = PATTERN_NEEDLES, .a = roll_real(call, 0.5, 3)};
    }
}

void draw_attention(dice *program, dice *call, drawn_case *drawn)
{
    test_case *row = &drawn->row;
    row->builder = &attention_builder;
    row->k_dtype = draw_cache_dtype(program);
    row->v_dtype = draw_cache_dtype(program);
    row->page_size = one_in(program, 4) ? roll_size(program, 1, 100) : 0;
    draw_either_pass(program, call, drawn);
    row->flags |= !row->page_size && one_in(call, 6) ? CASE_SHARED_KEYS : 0;
}

void draw_attention_backward(dice *program, dice *call, drawn_case *drawn)
{
    drawn->row.builder = &attention_backward_builder;
    draw_either_pass(program, call, drawn);
    drawn->row.options.own[ATTENTION_MASK_GRADIENT].set =
        drawn->row.mask_dtype && drawn->row.mask_dtype != AK_BOOL && one_in(program, 2);
}

void draw_kv_append(dice *program, dice *call, drawn_case *drawn)
{
    test_case *row = &drawn->row;
    case_shape *shape = &row->shape;
    row->builder = &kv_append_builder;
    row->dtype = draw_float_dtype(program);
    row->k_dtype = one_in(program, 2) ? draw_format(program) : draw_float_dtype(program);
    row->v_dtype = one_in(program, 2) ? draw_format(program) : draw_float_dtype(program);

    draw_head_sizes(call, row);
    shape->batch = roll(call, 1, 4);
    shape->kv_head_count = roll(call, 1, 3);
    shape->q_len = draw_length(call, 40);
    shape->kv_len = shape->q_len + roll(call, 1, 30);
    if (one_in(call, 2)) {
        row->page_size = roll_size(call, 1, 32);
        shape->kv_len += row->page_size - shape->kv_len % row->page_size;
        row->flags |= one_in(call, 4) ? CASE_WILD_PAGES : 0;
    }
    int64_t position = roll(call, 0, shape->kv_len - shape->q_len);
    if (one_in(call, 2)) {
        row->kv_lens = draw_lengths(call, shape->batch, shape->kv_len + 3, drawn->kv_lens);
        position = PICK(call, 0, -shape->q_len, position);
    }
    row->options.own[ATTENTION_OFFSET] = (option_value){true, .whole = (int32_t)position};
}

void draw_linear_attention(dice *program, dice *call, drawn_case *drawn)
{
    test_case *row = &drawn->row;
    case_shape *shape = &row->shape;
    row->builder = &linear_builder;
    row->dtype = draw_float_dtype(program);
    draw_head_sizes(program, row);

    bool is_large = shape->head_size * row->value_head_size > 96 * 96;
    shape->batch = is_large ? 1 : roll(call, 1, 2);
    shape->head_count = is_large ? 1 : roll(call, 1, 2);
    shape->q_len = draw_length(call, is_large ? 70 : 140);
    row->traits[LINEAR_WITH_GRADIENTS] = one_in(call, 2);
    row->traits[LINEAR_WITH_STATE] = one_in(call, 2);
    row->options.planned_length = one_in(call, 3) ? (int32_t)roll_size(call, 1, 500) : 0;
    if (one_in(call, 2)) {
        row->options.own[LINEAR_SHIFT] =
            (option_value){true, .real = (float)roll_real(call, -2, 2)};
    }
}
