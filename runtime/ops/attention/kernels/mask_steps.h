/* What the survey of a mask says of a tile's steps. It has two rows of bits, one bit for each step:
 * the steps that show any key to any row, then those in which the mask changes any score. */
#ifndef AK_KERNELS_MASK_STEPS_H
#define AK_KERNELS_MASK_STEPS_H

#include "runtime/ops/attention/kernels/attention_sequence.h"

/* Tiles that share a broadcast mask share their survey. */
FUNCTION uint64_t survey_of_tile(CONTEXT, uint batch, uint head_tile, uint row_tile)
{
    tensor_view mask = args.views[VIEW_MASK];
    uint plane = mask.batch_stride == 0u ? 0u : batch;
    plane = mask.head_stride == 0u ? plane : plane * args.head_tile_count + head_tile;
    return args.views[VIEW_WORKSPACE].address + args.survey_offset +
           (plane * args.row_tile_count + row_tile) * args.survey_words * SURVEY_WORD_BYTES;
}

#define CHANGED_STEPS(survey) ((survey) + args.survey_words * 4u)

FUNCTION uint word_of_step(uint64_t bits, uint step)
{
    return load_u32(bits + step / 32u * 4u);
}

/* The first step from `step` on whose bit is set, or one that is at least `end`. */
FUNCTION uint next_set_step(uint64_t bits, uint step, uint end)
{
    KEPT_WHILE (step < end) {
        uint word = word_of_step(bits, step) >> step % 32u;
        if (word != 0u)
            return step + lowest_bit(word);
        step += 32u - step % 32u;
    }
    return step;
}

/* The word of `step`, without the steps before that or from `end` on. */
FUNCTION uint word_between(uint64_t bits, uint step, uint end)
{
    uint word = word_of_step(bits, step) >> step % 32u << step % 32u;
    return end / 32u == step / 32u ? word & ((1u << end % 32u) - 1u) : word;
}

/* A group's first loads wait for this, so it takes several words at once while it can. */
#define COUNTED_WORDS 4u

FUNCTION uint count_set_steps(uint64_t bits, uint step, uint end)
{
    uint count = 0u;
    KEPT_WHILE (step < end) {
        if (step % 32u == 0u && end - step >= 32u * COUNTED_WORDS) {
            UNROLLED_FOR (uint i = 0u; i < COUNTED_WORDS; i++)
                count += count_bits(load_u32(bits + step / 8u + to_u64(4u * i)));
            step += 32u * COUNTED_WORDS;
        } else {
            count += count_bits(word_between(bits, step, end));
            step += 32u - step % 32u;
        }
    }
    return count;
}

/* The set step that has `count` set ones between `step` and itself, or `end`. */
FUNCTION uint skip_set_steps(uint64_t bits, uint step, uint end, uint count)
{
    KEPT_FOR (; step < end; step += 32u - step % 32u) {
        uint word = word_between(bits, step, end);
        if (count < count_bits(word)) {
            uint bit = 0u;
            UNROLLED_FOR (uint width = 16u; width > 0u; width /= 2u)
                bit += count_bits(word & ((1u << (bit + width)) - 1u)) <= count ? width : 0u;
            return step - step % 32u + bit;
        }
        count -= count_bits(word);
    }
    return end;
}

#endif
