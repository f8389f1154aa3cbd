/* Finds a program in memory or on disk, or builds it. */
#ifndef AK_PROGRAM_PROGRAM_H
#define AK_PROGRAM_PROGRAM_H

#include "backend/backend.h"
#include "plan/spec.h"
#include "program/cache.h"

/* The programs of one open device. They live until it closes. Safe to share between threads. */
typedef struct ak_program_store ak_program_store;

typedef struct ak_program {
    ak_backend_program *handle;
    /* Streams keep these, as ak_slice_factors. 0 stands for the 1 that they start at. */
    _Atomic float proven_factor, typical_factor;
} ak_program;

ak_status ak_program_store_create(const ak_backend *backend, ak_backend_device *device,
                                  ak_cache *cache, const ak_logger *logger,
                                  ak_program_store **store);
void ak_program_store_destroy(ak_program_store *store);
uint32_t ak_program_store_count(ak_program_store *store);

/* `*compiled` tells whether the source had to be compiled. A build that fails is
 * AK_ERROR_COMPILE. When the source is to blame, that is remembered, on disk too, and it fails
 * again with the same message. */
ak_status ak_program_get(ak_program_store *store, const ak_program_spec *spec, ak_program **program,
                         bool *compiled);

/* A note is what running a program taught: its self-test verdict or a probe's answer. A program has
 * at most one, kept in memory and with its binary. Loading gives false when there is no note of
 * exactly that size. A note that cannot be saved is only logged. */
bool ak_program_load_note(ak_program_store *store, ak_program *program, void *note,
                          size_t size_bytes);
void ak_program_save_note(ak_program_store *store, ak_program *program, const void *note,
                          size_t size_bytes);

#endif
