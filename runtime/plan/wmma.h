/* What the variants on cl/wmma.cl share, on the hardware and emulated. */
#ifndef AK_PLAN_WMMA_H
#define AK_PLAN_WMMA_H

#include "plan/design.h"

enum {
    AK_WMMA_LANES = 32,
    AK_WMMA_SIDE = 16,
    AK_WMMA_EMULATED_BYTES = 3648 /* `wave_memory` in cl/wmma_emulated.cl, and its alignment */
};

/* A variant's check_device and find_dtypes. */
ak_status ak_wmma_check_device(const ak_device_facts *facts);
uint32_t ak_wmma_find_dtypes(const ak_device_facts *facts);

/* Adds what cl/wmma.cl needs. */
void ak_wmma_define(uint32_t dtype, bool is_emulated, ak_program_spec *spec);

#endif
