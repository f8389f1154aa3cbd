/* Which weights dropout keeps. docs/operations.md defines the generator: it is a function of the
 * seed and a weight's place alone, so no way of cutting the work changes it. */
#ifndef AK_KERNELS_DROPOUT_H
#define AK_KERNELS_DROPOUT_H

#if HAS_DROPOUT

#define GOLDEN_WORD 0x9E3779B9u

/* Of a variable, which may be a vector. */
#define STIR(word, salt)                            \
    (word) = ((word) ^ (word) >> 16) * 0x7FEB352Du; \
    (word) = ((word) ^ (word) >> 15 ^ (salt)) * 0x846CA68Bu

FUNCTION uint stir(uint word, uint salt)
{
    STIR(word, salt);
    return word;
}

FUNCTION uint2 absorb(uint2 words, uint number)
{
    uint first = stir(words.x + words.y + number, 0u);
    first ^= first >> 16;
    uint second = stir(words.y + first + GOLDEN_WORD, 0u);
    return make_uint2(first, second ^ second >> 16);
}

/* The part of the work that a query's weights share. */
FUNCTION uint2 seed_of_row(CONTEXT, attention_tile tile, attention_row row)
{
    uint2 words = absorb(absorb(make_uint2(args.seed_low, args.seed_high), 0u), row.batch);
    return absorb(absorb(words, row.head), to_uint(row.position - tile.offset));
}

FUNCTION bool is_kept(CONTEXT, uint2 row_seed, uint key)
{
    return stir(row_seed.x + key * GOLDEN_WORD, row_seed.y) >= args.least_kept;
}

#define KEEPS(row_seed, key) is_kept(PASS, row_seed, key)
#define KEPT_FACTOR args.kept_factor

#else
#define KEEPS(row_seed, key) true
#define KEPT_FACTOR 1.0f
#endif

#endif
