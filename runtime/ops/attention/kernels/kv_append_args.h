/* The argument block of the kernel that appends to a KV cache. */
#ifndef AK_KERNELS_KV_APPEND_ARGS_H
#define AK_KERNELS_KV_APPEND_ARGS_H

#define APPEND_K 0
#define APPEND_V 1
#define APPEND_K_CACHE 2
#define APPEND_V_CACHE 3
#define APPEND_POSITIONS 4
#define APPEND_PAGE_TABLE 5
#define APPEND_FAULTS 6 /* the stream's; see faults.h */
#define APPEND_VIEW_COUNT 7

/* A unit is what one thread writes: an element of a float cache, or a block of a quantised one. */
STRUCT(kv_append_args)
{
    tensor_view views[APPEND_VIEW_COUNT];
    uint32_t unit_count; /* of the call */
    uint32_t k_units;    /* of one token in one head */
    uint32_t v_units;
    uint32_t head_count;

    uint32_t token_count;
    uint32_t capacity; /* of one sequence */
    int32_t position;
    uint32_t has_positions;

    uint32_t page_size; /* 0: not paged */
    uint32_t page_count;
    uint32_t padding0;
    uint32_t padding1;
};

#endif
