/* One libFuzzer program for every reader. An input is a file just as the product would get it, so
 * the command can be run on whatever the fuzzer saves. */
#ifndef TESTS_FUZZ_FUZZ_H
#define TESTS_FUZZ_FUZZ_H

#include "support/system.h"
#include "support/text.h"

/* An input being changed in place. */
typedef struct fuzz_input {
    uint8_t *bytes;
    size_t size_bytes, capacity_bytes;
    uint64_t seed, draws;
} fuzz_input;

typedef struct fuzz_target {
    const char *name;
    void (*write_seeds)(void); /* to the paths that fuzz_seed_path gives */
    void (*read)(const char *path, byte_span contents);
    /* Changes the input but keeps the format's lengths and checksums right, so that what lies
     * behind them is reached. False leaves it to libFuzzer. May be NULL. */
    bool (*mutate)(fuzz_input *input);
} fuzz_target;

extern const fuzz_target safetensors_target, npy_target, npz_target, shard_target;
extern const fuzz_target config_target, gguf_target, compare_target, resume_target;
extern const fuzz_target devices_target, tuning_target, tunables_target, cache_target;

/* Ends the program, so that libFuzzer saves the input, when a promise of the product is broken. */
#define REQUIRE(condition) ((condition) ? (void)0 : fuzz_stop(#condition, __FILE__, __LINE__))
_Noreturn void fuzz_stop(const char *condition, const char *file, int line);

/* Defines what the linker puts in place of a function; CMakeLists.txt lists them. */
#define IN_PLACE_OF(function) __asm__("__wrap_" #function)

/* A new path each time, valid until the next call. */
const char *fuzz_seed_path(void);
void fuzz_write_file(const char *path, const void *data, size_t size_bytes);
void fuzz_write_seed_text(const char *contents);

/* A name in a folder of this process, valid until the next call. */
const char *fuzz_scratch_path(const char *name);

/* Takes what would be printed. */
FILE *fuzz_sink(void);

/* ---- Mutation ---- */

uint64_t fuzz_draw(fuzz_input *input, uint64_t count);

/* libFuzzer's own changes. */
void fuzz_mutate_bytes(fuzz_input *input);

/* Keeps the size, so that what follows the change stays where the format says it is. */
bool fuzz_mutate_in_place(fuzz_input *input);

/* Changes one value, key or member, and leaves valid JSON. */
bool fuzz_mutate_json(fuzz_input *input);

#endif
