/* attnkit_fuzz --target=NAME [--seeds=DIR | libFuzzer's options], or --list. */
#include "fuzz/fuzz.h"

#include <stdlib.h>
#include <string.h>

static const fuzz_target *const targets[] = {&safetensors_target, &npy_target,      &npz_target,
                                             &shard_target,       &config_target,   &gguf_target,
                                             &compare_target,     &resume_target,   &devices_target,
                                             &tuning_target,      &tunables_target, &cache_target};

static const fuzz_target *chosen;
static const char *seed_folder;
static char scratch_folder[1024];

void fuzz_stop(const char *condition, const char *file, int line)
{
    (void)fprintf(stderr, "%s:%d: it is false that %s\nlast message: %s\n", file, line, condition,
                  failure_message());
    abort();
}

const char *fuzz_seed_path(void)
{
    static char path[4096];
    static int count;
    (void)snprintf(path, sizeof path, "%s/seed-%02d", seed_folder, count++);
    return path;
}

const char *fuzz_scratch_path(const char *name)
{
    static char path[2048];
    (void)snprintf(path, sizeof path, "%s/%s", scratch_folder, name);
    return path;
}

void fuzz_write_file(const char *path, const void *data, size_t size_bytes)
{
    /* A file that is overwritten is flushed to the disk, and a new one is not. */
    (void)remove(path);
    FILE *file = fopen(path, "wb");
    REQUIRE(file && fwrite(data, 1, size_bytes, file) == size_bytes && fclose(file) == 0);
}

void fuzz_write_seed_text(const char *contents)
{
    fuzz_write_file(fuzz_seed_path(), contents, strlen(contents));
}

FILE *fuzz_sink(void)
{
    static FILE *sink;
    sink = sink ? sink : fopen("/dev/null", "w");
    return sink;
}

/* On one thread, an input always takes the same path. */
void run_in_turn(size_t count, void (*task)(void *, size_t), void *user)
    IN_PLACE_OF(system_run_parallel);
void run_in_turn(size_t count, void (*task)(void *, size_t), void *user)
{
    for (size_t index = 0; index < count; index++) {
        task(user, index);
    }
}

static void remove_scratch_file(void *user, const char *name)
{
    (void)user;
    (void)remove(fuzz_scratch_path(name));
}

static void remove_scratch_folder(void)
{
    (void)system_list_directory(scratch_folder, remove_scratch_file, NULL);
    system_remove_directory(scratch_folder);
}

static const char *option(char **words, const char *start)
{
    while (*words && strncmp(*words, start, strlen(start)) != 0) {
        words++;
    }
    return *words ? *words + strlen(start) : NULL;
}

int LLVMFuzzerInitialize(const int *count, char ***words)
{
    (void)count;
    const char *name = option(*words, "--target=");
    for (size_t index = 0; index < COUNT_OF(targets); index++) {
        if (option(*words, "--list")) {
            (void)puts(targets[index]->name);
        } else if (name && strcmp(name, targets[index]->name) == 0) {
            chosen = targets[index];
        }
    }
    if (option(*words, "--list")) {
        exit(EXIT_PASSED);
    }
    if (!chosen) {
        (void)fputs("choose a reader with --target=NAME; --list names them\n", stderr);
        exit(EXIT_BAD_INPUT);
    }
    REQUIRE(system_make_temporary_directory(scratch_folder, sizeof scratch_folder));
    REQUIRE(atexit(remove_scratch_folder) == 0);
    seed_folder = option(*words, "--seeds=");
    if (seed_folder) {
        REQUIRE(system_make_directories(seed_folder));
        chosen->write_seeds();
        exit(EXIT_PASSED);
    }
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
    char path[2048];
    (void)snprintf(path, sizeof path, "%s", fuzz_scratch_path("input"));
    fuzz_write_file(path, data, size_bytes);
    failure_set("%s", "");
    chosen->read(path, (byte_span){data, size_bytes});
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size_bytes, size_t capacity_bytes,
                               unsigned seed)
{
    fuzz_input input = {data, size_bytes, capacity_bytes, seed, 0};
    if (!chosen->mutate || fuzz_draw(&input, 8) == 0 || !chosen->mutate(&input)) {
        fuzz_mutate_bytes(&input);
    }
    return input.size_bytes;
}
