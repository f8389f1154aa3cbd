/* Random cases of the operations on rows: softmax, products, cross-entropy and sampling. */
#include "properties/draw.h"
#include "support/cases.h"

ak_dtype draw_float_dtype(dice *source)
{
    return (ak_dtype)PICK(source, AK_F16, AK_F16, AK_BF16, AK_F32);
}

ak_dtype draw_mask_dtype(dice *source)
{
    return (ak_dtype)PICK(source, 0, 0, 0, AK_BOOL, AK_BOOL, AK_F16, AK_BF16, AK_F32);
}

option_value draw_scale(dice *source, bool is_positive)
{
    float size = (float)roll_real(source, 0.02, 1.5);
    if (is_positive) {
        return one_in(source, 2) ? (option_value){true, .real = size} : (option_value){0};
    }
    return (option_value){true, .real = one_in(source, 8) ? 0 : -size};
}

int64_t draw_length(dice *source, int64_t most)
{
    if (one_in(source, 40)) {
        return 0;
    }
    return one_in(source, 2) ? roll(source, 1, most) : roll_size(source, 1, most);
}

void draw_mask(dice *source, int most_rank, drawn_case *drawn)
{
    int rank = (int)roll(source, 1, most_rank);
    for (int axis = 0; axis < rank; axis++) {
        drawn->mask_axes[axis] = one_in(source, 4) ? '1' : "bhqk"[AK_MAX_RANK - rank + axis];
    }
    drawn->row.mask_axes = drawn->mask_axes;
    if (one_in(source, 3)) {
        bool is_boolean = drawn->row.mask_dtype == AK_BOOL;
        drawn->row.values[operation_find_slot(drawn->row.builder->operation, "mask")] =
            (pattern)BAND(roll_size(source, 1, 400), is_boolean, is_boolean ? 0 : -INFINITY);
    }
}

static void draw_softmax_rows(dice *program, dice *call, drawn_case *drawn)
{
    test_case *row = &drawn->row;
    row->dtype = draw_float_dtype(program);
    row->mask_dtype = draw_mask_dtype(program);
    row->options.planned_length =
        (int32_t)(one_in(program, 2) ? 20000 : roll_size(program, 1, 4096));

    row->traits[SOFTMAX_RANK] = roll(call, 1, AK_MAX_RANK);
    row->shape.kv_len = draw_length(call, row->options.planned_length);
    if (one_in(call, 2)) {
        row->shape.kv_len -= row->shape.kv_len > 4 ? row->shape.kv_len % 4 : 0;
    }
    row->shape.batch = roll(call, 1, 3);
    row->shape.head_count = roll(call, 1, 3);
    row->shape.q_len = draw_length(call, 2 + 8000 / (row->shape.kv_len + 50));
    row->options.scale = draw_scale(call, !one_in(call, 4));
    row->values[SOFTMAX_X] = (pattern)NORMAL(0, (double)PICK(call, 1, 4, 30));
    draw_mask(call, (int)row->traits[SOFTMAX_RANK], drawn);
}

void draw_softmax(dice *program, dice *call, drawn_case *drawn)
{
    drawn->row.builder = one_in(program, 2) ? &softmax_builder : &log_softmax_builder;
    draw_softmax_rows(program, call, drawn);
    drawn->row.options.in_place = one_in(call, 4);
}

void draw_softmax_backward(dice *program, dice *call, drawn_case *drawn)
{
    drawn->row.builder =
        one_in(program, 2) ? &softmax_backward_builder : &log_softmax_backward_builder;
    draw_softmax_rows(program, call, drawn);
}

/* Kernels take another path when rows are whole vectors. */
static int64_t draw_side(dice *source, bool is_whole, int64_t most)
{
    return is_whole ? 8 * roll(source, 1, most / 8) : draw_length(source, most);
}

void draw_matmul(dice *program, dice *call, drawn_case *drawn)
{
    test_case *row = &drawn->row;
    row->builder = &matmul_builder;
    row->dtype = draw_float_dtype(program);
    row->k_dtype = one_in(program, 3) ? draw_float_dtype(program) : 0;
    row->v_dtype = one_in(program, 2) ? draw_float_dtype(program) : 0;
    row->options.own[MATMUL_A_TRANSPOSED].set = one_in(program, 2);
    row->options.own[MATMUL_B_TRANSPOSED].set = one_in(program, 2);

    bool is_whole = one_in(call, 2);
    row->shape.batch = roll(call, 1, 2);
    row->shape.head_count = roll(call, 1, 2);
    row->shape.q_len = draw_side(call, is_whole, 140);
    row->shape.kv_len = draw_side(call, is_whole, 140);
    row->shape.head_size = draw_side(call, is_whole, 72);
    row->options.scale = draw_scale(call, !one_in(call, 4));
}

static void draw_logits(dice *program, dice *call, test_case *row)
{
    row->dtype = draw_float_dtype(program);

    bool is_whole = one_in(call, 2);
    bool is_wide = one_in(call, 5);
    row->shape.q_len = draw_length(call, is_wide ? 5 : 140);
    row->shape.kv_len = is_wide ? roll(call, 4090, 9000) : roll_size(call, 1, 300);
    row->shape.kv_len += is_whole ? -row->shape.kv_len & 3 : 0;
    row->shape.head_size = one_in(call, 2) ? 0 : draw_side(call, is_whole, is_wide ? 16 : 80);
    row->options.planned_length = one_in(call, 3) ? (int32_t)roll_size(call, 1, 1000) : 0;
    if (one_in(call, 2)) {
        row->options.own[LOGITS_CHUNK_ROWS].whole =
            (int32_t)roll_size(call, row->shape.q_len / 4 + 1, 200);
    }
    if (one_in(call, 2)) {
        row->options.own[LOGITS_CHUNK_COLUMNS].whole =
            (int32_t)roll_size(call, row->shape.kv_len / 4 + 1, row->shape.kv_len + 8);
    }
    row->values[row->shape.head_size ? LOGITS_HIDDEN : LOGITS_GIVEN] =
        (pattern)NORMAL(0, (double)PICK(call, 1, 1, 5));
}

void draw_cross_entropy(dice *program, dice *call, drawn_case *drawn)
{
    drawn->row.builder = &cross_entropy_builder;
    draw_logits(program, call, &drawn->row);
    drawn->row.traits[LOGITS_COUNTS_EVERY] = PICK(call, 1, 1, 2, 7);
}

void draw_sample(dice *program, dice *call, drawn_case *drawn)
{
    test_case *row = &drawn->row;
    row->builder = &sample_builder;
    draw_logits(program, call, row);
    row->options.own[SAMPLE_ROW_OFFSET].wide =
        (uint64_t)PICK(call, 0, 77, UINT32_MAX - 2, INT64_MAX);
    if (one_in(call, 2)) {
        float temperature = one_in(call, 4) ? 0 : (float)roll_real(call, 0.1, 3);
        row->options.own[SAMPLE_TEMPERATURE] = (option_value){true, .real = temperature};
    }
}
