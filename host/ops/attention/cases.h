/* The cases of attention, its gradients and appending.
 *
 * A compilation costs far more than a small case, so the quick selection keeps to few combinations
 * of types, head sizes, mask type, softcap, ALiBi and page size, and of those only f16 with heads
 * of 64 has calls of 16 rows or fewer. A case that needs another program is marked SLOW. */
#ifndef HOST_OPS_ATTENTION_CASES_H
#define HOST_OPS_ATTENTION_CASES_H

#include "cases/tables.h"
#include "ops/attention/attention.h"

extern const case_builder attention_builder, attention_backward_builder, kv_append_builder;
extern const case_suite forward_suite, features_suite, edges_suite, decode_suite, prefill_suite,
    guards_suite, backward_suite, tiny_backward_suite, packed_suite, window_suite, variations_suite,
    models_suite;

/* The parts of the builders. */
/* Stores the lengths themselves, or where each sequence starts followed by where the last ends. */
bool attention_store_lengths(length_list lengths, bool as_starts, int64_t first_start, array *out);
double attention_count_operations(const problem *subject);
uint64_t attention_count_unseen_bytes(const problem *subject);
void attention_sharpen(test_case *row);
void attention_backward_sharpen(test_case *row);
/* Two matrix products around a softmax, with every score in memory. */
void attention_open_baseline(struct baseline *plain, const struct prepared_case *prepared,
                             const struct fleet_device *on);

/* clang-format off */
#define ATTENTION(its_name, ...) {.name = its_name, .builder = &attention_builder, __VA_ARGS__}
#define BACKWARD(its_name, ...) {.name = its_name, .builder = &attention_backward_builder, __VA_ARGS__}
#define ONE_HEAD(queries, keys) SHAPE(1, 1, 1, queries, keys, 64)
#define PACKED(heads, kv_heads, size) SHAPE(0, heads, kv_heads, 0, 0, size), .options.layout = LAYOUT_THD
#define CAUSAL .options.own[ATTENTION_CAUSAL].set = true
#define OFFSET(value) .options.own[ATTENTION_OFFSET] = {true, .whole = (value)}
#define WINDOW(left, right) .options.own[ATTENTION_WINDOW_LEFT] = {true, .whole = (left)}, .options.own[ATTENTION_WINDOW_RIGHT] = {true, .whole = (right)}
#define SOFTCAP(value) .options.own[ATTENTION_SOFTCAP].real = (value)
#define CACHES(of_k, of_v) .k_dtype = AK_##of_k, .v_dtype = AK_##of_v
#define TILED(axes) .options.own[ATTENTION_TILED_MASK].set = true, .mask_axes = (axes)
#define DROPOUT(share, seed) .options.own[ATTENTION_DROPOUT] = {true, .real = (share)}, .options.own[ATTENTION_SEED] = {true, .wide = (seed)}
#define MASK_GRADIENT .options.own[ATTENTION_MASK_GRADIENT].set = true
#define KV_LEN(value) .options.own[ATTENTION_KV_LEN] = {true, .whole = (value)}

/* As in THE(Q) = ALL(0), or for a known answer THE(OUT) = ALL(1). */
#define THE(tensor) .values[ATTENTION_##tensor]
#define STRIPES(width, shown, hidden) THE(MASK) = {.kind = PATTERN_STRIPES, .index = (width), .a = (shown), .b = (hidden)}
#define IN(tensor) (1U << ATTENTION_##tensor)
#define JUNK(its_slots, from, to) .junk = {(its_slots), (from), (to)}
/* No query sees these keys, so no kind of junk there changes a bit. */
#define UNSEEN_JUNK(from, to, more_flags) JUNK(IN(K) | IN(V), from, to), .rounds = 3, .flags = CASE_SAME_BITS | (more_flags)
#define NEEDLES THE(Q) = {.kind = PATTERN_NEEDLES}
/* A key that takes all the weight has no dS, so these take about half: gain * sqrt(D) = log(keys). */
#define HALF_NEEDLES(gain) THE(Q) = {.kind = PATTERN_NEEDLES, .a = (gain)}
/* Windows that leave a step one key short of being plain, and that reach one key into a step. */
#define AROUND_A_STEP(row) row(126), row(129)
/* clang-format on */

#endif
