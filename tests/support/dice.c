#include "support/dice.h"

#include "support/random.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

dice dice_named(const char *name)
{
    return (dice){.key = random_key_of_name(property_seed(), name)};
}

uint64_t roll_bits(dice *source)
{
    return random_bits(source->key, source->counter++);
}

bool one_in(dice *source, int count)
{
    return roll(source, 1, count) == 1;
}

int64_t roll(dice *source, int64_t least, int64_t most)
{
    uint64_t bits = roll_bits(source);
    uint64_t count = (uint64_t)most - (uint64_t)least + 1; /* 0 stands for every value */
    return least + (int64_t)(count ? bits % count : bits);
}

int64_t roll_size(dice *source, int64_t least, int64_t most)
{
    int lowest_bit = 0;
    int highest_bit = 0;
    while (INT64_C(2) << lowest_bit <= least) {
        lowest_bit++;
    }
    while (INT64_C(2) << highest_bit <= most) {
        highest_bit++;
    }
    int64_t power = INT64_C(1) << roll(source, lowest_bit, highest_bit);
    int64_t size = power + (one_in(source, 3) ? roll(source, -1, 1) : roll(source, 0, power));
    return size < least || size > most ? roll(source, least, most) : size;
}

double roll_real(dice *source, double least, double most)
{
    return least + (most - least) * random_uniform(source->key, source->counter++);
}

int64_t roll_among(dice *source, const int64_t *choices, size_t count)
{
    return choices[roll_bits(source) % count];
}

uint64_t property_seed(void)
{
    return property_setting("ATTNKIT_PROPERTY_SEED", 1);
}

uint64_t property_setting(const char *variable, uint64_t fallback)
{
    const char *given = getenv(variable);
    if (!given || !*given) {
        return fallback;
    }
    char *end = NULL;
    uint64_t value = strtoull(given, &end, 10);
    if (*end || *given < '0' || *given > '9') {
        (void)fprintf(stderr, "%s is \"%s\"; it must be a whole number\n", variable, given);
        exit(2);
    }
    return value;
}

const char *property_only(void)
{
    const char *name = getenv("ATTNKIT_PROPERTY_ONLY");
    return name && *name ? name : NULL;
}

void property_report(const char *name, const char *message, const char *command)
{
    (void)fprintf(stderr,
                  "FAILED %s: %s\n  repeat it: ATTNKIT_PROPERTY_SEED=%" PRIu64
                  " ATTNKIT_PROPERTY_ONLY=%s %s\n",
                  name, message, property_seed(), name, command);
}
