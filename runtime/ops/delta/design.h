/* What design.c and chunks.c share. */
#ifndef AK_OPS_DELTA_DESIGN_H
#define AK_OPS_DELTA_DESIGN_H

#include "ops/delta/plan.h"

/* Counted from a variant's first tunable that is not of AK_MATRIX_TUNABLES. */
enum {
    THREADS,
    PARTS, /* threads that share a column of the state */
    THREAD_COLUMNS,
    STAGE_TOKENS,
    RUN_TOKENS,
    SCAN_TUNABLE_COUNT,
    CHUNK_TOKENS = SCAN_TUNABLE_COUNT,
    SHORT_TOKENS,
    SWEEP_COLUMNS,
    LOADER_THREADS,
    FLIGHT_CHUNKS,
    TUNABLE_COUNT
};

static inline uint32_t has(const ak_delta_design *design, uint32_t flag)
{
    return (design->desc.flags & flag) != 0;
}

static inline bool is_software(const ak_delta_design *design)
{
    return design->base.target->facts.kind == AK_DEVICE_SOFTWARE;
}

uint32_t *ak_delta_tunable(ak_delta_design *design, uint32_t tunable);

/* A tunable's value, which becomes `fallback` if it is not fixed. */
uint32_t ak_delta_value(ak_delta_design *design, uint32_t tunable, uint32_t fallback);

ak_program_spec *ak_delta_add_program(ak_delta_design *design, uint32_t kernel, const char *file,
                                      uint32_t threads);

/* The most steps of `loops` iterations each that fit the driver's limit beside `fixed` others. */
uint32_t ak_delta_steps_within_limit(const ak_delta_design *design, uint32_t most, uint32_t loops,
                                     uint32_t fixed);

/* Follows the recurrence, and adds nothing where chunks do not pay. */
ak_status ak_delta_add_chunks(ak_delta_design *design);

#endif
