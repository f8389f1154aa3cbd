/* Seeded draws for property tests, and the variables that steer those tests. */
#ifndef TESTS_SUPPORT_DICE_H
#define TESTS_SUPPORT_DICE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct dice {
    uint64_t key, counter;
} dice;

/* The same draws for the same name and $ATTNKIT_PROPERTY_SEED. */
dice dice_named(const char *name);

uint64_t roll_bits(dice *source);
bool one_in(dice *source, int count);

/* Both ends are included. */
int64_t roll(dice *source, int64_t least, int64_t most);

/* Small values are as likely as large ones, and those at or next to a power of two are favoured. */
int64_t roll_size(dice *source, int64_t least, int64_t most);

double roll_real(dice *source, double least, double most);

int64_t roll_among(dice *source, const int64_t *choices, size_t count);

#define PICK(source, ...)                                \
    roll_among((source), (const int64_t[]){__VA_ARGS__}, \
               sizeof((const int64_t[]){__VA_ARGS__}) / sizeof(int64_t))

/* $ATTNKIT_PROPERTY_SEED, by default 1. */
uint64_t property_seed(void);

/* The number in an environment variable. One that holds anything else ends the program. */
uint64_t property_setting(const char *variable, uint64_t fallback);

/* The name in $ATTNKIT_PROPERTY_ONLY, of the one draw to repeat; NULL when there is none. */
const char *property_only(void);

/* Prints what failed, and the command that repeats that draw alone. */
void property_report(const char *name, const char *message, const char *command);

#endif
