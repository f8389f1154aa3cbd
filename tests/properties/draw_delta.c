/* Random cases of the delta rule. */
#include "properties/draw.h"
#include "support/cases.h"

static void draw_sequences(dice *call, int64_t most, drawn_case *drawn)
{
    test_case *row = &drawn->row;
    row->options.layout = LAYOUT_THD;
    row->q_lens = (length_list){drawn->q_lens, roll(call, 1, MAX_SEQUENCES)};
    row->spare_rows = one_in(call, 3) ? roll(call, 1, 5) : 0;
    for (int64_t index = 0; index < row->q_lens.count; index++) {
        drawn->q_lens[index] = (int32_t)draw_length(call, most);
    }
}

void draw_delta_rule(dice *program, dice *call, drawn_case *drawn)
{
    test_case *row = &drawn->row;
    case_shape *shape = &row->shape;
    option_value *own = row->options.own;
    int64_t most_size = one_in(program, 6) ? AK_DELTA_RULE_MAX_HEAD_SIZE : 48;
    row->builder = &delta_builder;
    row->dtype = draw_float_dtype(program);
    int64_t unit = one_in(program, 3) ? 1 : 8; /* only whole cells make chunks */
    shape->head_size = unit * roll(program, 1, most_size / unit);
    row->value_head_size = unit * roll(program, 1, most_size / unit);
    row->traits[DELTA_RULE_WITHOUT_BETA] = one_in(program, 4);
    row->traits[DELTA_RULE_BY_CHANNEL] = one_in(program, 3);

    bool is_large = shape->head_size > 48;
    shape->batch = is_large ? 1 : roll(call, 1, 2);
    shape->kv_head_count = is_large ? 1 : roll(call, 1, 2);
    shape->head_count = shape->kv_head_count * (is_large ? 1 : roll(call, 1, 2));
    shape->q_len = draw_length(call, is_large ? 70 : 200);
    if (one_in(call, 3)) {
        draw_sequences(call, is_large ? 30 : 100, drawn);
    }
    row->traits[DELTA_RULE_WITHOUT_STATE] = one_in(call, 3);
    row->traits[DELTA_RULE_RESETS] = one_in(call, 4) ? 30 : 0;
    row->options.planned_length = one_in(call, 3) ? (int32_t)roll_size(call, 1, 5000) : 0;
    row->options.scale = draw_scale(call, false);
    own[DELTA_RULE_TILED_HEADS].set = one_in(call, 2);
    own[DELTA_RULE_TRANSPOSED_STATE].set = one_in(call, 2);
    if (one_in(call, 3)) {
        own[DELTA_RULE_HISTORY_COUNT] = (option_value){true, .whole = (int32_t)roll(call, 1, 5)};
    }
}
