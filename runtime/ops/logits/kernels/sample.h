/* Draws the token whose logit / T plus Gumbel noise is the largest.
 *
 * A token's key depends only on its logit, its row, its column and the seed, and keys are totally
 * ordered, so no way of cutting the work changes the winner. A key is the exact sum of the logit
 * and the noise, as two floats, so that a large logit does not round the noise away. A summary is
 * the best key as two ordered words, and its token. */
#include "runtime/ops/logits/kernels/logits_rows.h"

#define NO_TOKEN 0xFFFFFFFFu
#define EMPTY_SUMMARY make_uint4(0u, 0u, NO_TOKEN, 0u)
#define NAN_SUMMARY make_uint4(0xFFFFFFFFu, 0u, NO_TOKEN, 0u)

/* Philox4x32-10. */
FUNCTION uint4 random_words(CONTEXT, uint row, uint column)
{
    uint row_low = args.row_offset_low + row;
    uint4 words =
        make_uint4(column / 4u, row_low, args.row_offset_high + (row_low < row ? 1u : 0u), 0u);
    UNROLLED_FOR (uint i = 0u; i < 10u; i++) {
        uint64_t first = to_u64(0xD2511F53u) * to_u64(words.x);
        uint64_t second = to_u64(0xCD9E8D57u) * to_u64(words.z);
        words = make_uint4(
            to_uint(second >> 32) ^ words.y ^ (args.seed_low + i * 0x9E3779B9u), to_uint(second),
            to_uint(first >> 32) ^ words.w ^ (args.seed_high + i * 0xBB67AE85u), to_uint(first));
    }
    return words;
}

/* -log(-log(1 - u)). The winners have a small u, where only a series keeps its digits. */
FUNCTION float gumbel_noise(uint word)
{
    float unit = 1.0f / 4294967296.0f;
    float u = (to_float(word) + 0.5f) * unit;
    float series =
        u + u * u * (0.5f + u * (1.0f / 3.0f + u * (0.25f + u * (0.2f + u * (1.0f / 6.0f)))));
    return -log(u < 0.0625f ? series : -log((to_float(~word) + 0.5f) * unit));
}

/* Compares as the float does, with one zero. */
FUNCTION uint ordered(float value)
{
    uint bits = bits_of(value);
    return bits > 0x80000000u ? ~bits : bits | 0x80000000u;
}

FUNCTION uint4 summarise_token(CONTEXT, float logit, uint word, uint column)
{
    uint magnitude = bits_of(logit) & 0x7FFFFFFFu;
    if (column >= args.column_count || is_minus_infinity(logit))
        return EMPTY_SUMMARY;
    if (magnitude > INFINITY_BITS)
        return NAN_SUMMARY;
    PRECISE float noise = args.noise_scale * gumbel_noise(word);
    if (magnitude == INFINITY_BITS)
        return make_uint4(0xFFFFFFFEu, ordered(noise), args.first_column + column, 0u);
    PRECISE float scaled = logit * args.scale;
    PRECISE float high = scaled + noise;
    PRECISE float noise_part = high - scaled;
    PRECISE float low = (scaled - (high - noise_part)) + (noise - noise_part);
    return make_uint4(ordered(high), ordered(low), args.first_column + column, 0u);
}

FUNCTION uint4 combine(CONTEXT, uint4 a, uint4 b)
{
    bool keeps = a.x != b.x ? a.x > b.x : (a.y != b.y ? a.y > b.y : a.z < b.z);
    return keeps ? a : b;
}

FUNCTION uint4 summarise_vector(CONTEXT, float4 logits, uint row, uint column)
{
    uint4 words = random_words(PASS, args.first_row + row, args.first_column + column);
    uint4 best = summarise_token(PASS, logits.x, words.x, column);
    best = combine(PASS, best, summarise_token(PASS, logits.y, words.y, column + 1u));
    best = combine(PASS, best, summarise_token(PASS, logits.z, words.z, column + 2u));
    return combine(PASS, best, summarise_token(PASS, logits.w, words.w, column + 3u));
}

#include "runtime/ops/logits/kernels/logits_scan.h"

FUNCTION void store_token(CONTEXT, uint row)
{
    uint token = combine_slots(PASS, row).z;
    store_u32(ROW_OF(LOGITS_TOKENS, row), token);
    if (token == NO_TOKEN)
        report_fault(LOGITS_FAULTS, FAULT_LOGITS);
}

FUNCTION void run_pass(CONTEXT, uint group)
{
    bool summarises = args.pass == LOGITS_PASS_SUMMARISE;
    uint row = summarises ? group / args.segment_count : group * GROUP_THREADS + thread_index();
    uint segment = group % args.segment_count;
    uint4 own = EMPTY_SUMMARY;
    if (summarises)
        own = summarise_share(PASS, row, segment);
    else if (row < args.row_count)
        store_token(PASS, row);
    uint4 best = combine_group(PASS, own, summarises);
    if (thread_index() == 0u && summarises)
        add_to_slot(PASS, row, segment, best);
}

DEFINE_ENTRY(run_pass)
