"""The C headers, under their own names. `scripts/abi.py --update` writes this."""

import ctypes as c
from typing import Any, TypedDict

from attnkit._struct import Struct, fields

# fmt: off
AK_ENUM_WIDTH = 2147483647
AK_MAX_RANK = 4
AK_MAX_HEAD_SIZE = 576
AK_STATS_SIZE = 4
AK_MAX_LENGTH = 268435456
AK_DELTA_RULE_MAX_HEAD_SIZE = 256
AK_MAX_HIDDEN_SIZE = 65536
AK_IGNORED_TARGET = -100
AK_OK = 0
AK_ERROR_INVALID = 1
AK_ERROR_UNSUPPORTED = 2
AK_ERROR_OUT_OF_MEMORY = 3
AK_ERROR_COMPILE = 4
AK_ERROR_NO_DEVICE = 5
AK_ERROR_TIMEOUT = 6
AK_ERROR_CANCELLED = 7
AK_ERROR_DEVICE_LOST = 8
AK_ERROR_IO = 9
AK_ERROR_OUT_OF_RANGE = 10
AK_ERROR_SELF_TEST = 11
AK_STATUS_WIDTH = 2147483647
AK_LOG_ERROR = 1
AK_LOG_WARNING = 2
AK_LOG_INFO = 3
AK_LOG_DEBUG = 4
AK_LOG_LEVEL_WIDTH = 2147483647
AK_CONTEXT_ALLOW_SOFTWARE = 1
AK_CONTEXT_NO_CACHE = 2
AK_CONTEXT_NO_TUNING_FILE = 4
AK_API_VULKAN = 1
AK_API_OPENCL = 2
AK_DEVICE_DISCRETE = 1
AK_DEVICE_INTEGRATED = 2
AK_DEVICE_SOFTWARE = 3
AK_DEVICE_OTHER = 4
AK_DEVICE_UNIFIED_MEMORY = 1
AK_DEVICE_PROFILE_MEASURED = 2
AK_BUFFER_MAPPABLE = 1
AK_BUFFER_BORROWED = 2
AK_F32 = 1
AK_F16 = 2
AK_BF16 = 3
AK_I32 = 4
AK_BOOL = 5
AK_Q8_0 = 6
AK_Q4_0 = 7
AK_Q4_1 = 8
AK_Q5_0 = 9
AK_Q5_1 = 10
AK_IQ4_NL = 11
AK_F8_E4M3 = 12
AK_DTYPE_WIDTH = 2147483647
AK_OP_ATTENTION = 1
AK_OP_SOFTMAX = 2
AK_OP_ATTENTION_BACKWARD = 3
AK_OP_KV_APPEND = 4
AK_OP_MATMUL = 5
AK_OP_SOFTMAX_BACKWARD = 6
AK_OP_LINEAR_ATTENTION = 7
AK_OP_CROSS_ENTROPY = 8
AK_OP_SAMPLE = 9
AK_OP_DELTA_RULE = 10
AK_OPERATION_WIDTH = 2147483647
AK_VARIANT_MANUAL = 1
AK_ATTENTION_CAUSAL = 1
AK_ATTENTION_ALIBI = 2
AK_ATTENTION_PACKED = 4
AK_ATTENTION_SCALE_SET = 8
AK_ATTENTION_WINDOW_LEFT_SET = 16
AK_ATTENTION_WINDOW_RIGHT_SET = 32
AK_ATTENTION_ROUND_Q = 64
AK_ATTENTION_MASK_FACTORS = 128
AK_ATTENTION_TILED_MASK = 256
AK_ATTENTION_MASK_GRADIENT = 512
AK_ATTENTION_OFFSET_SET = 65536
AK_ATTENTION_KV_LEN_SET = 131072
AK_ATTENTION_SAME_MASK = 262144
AK_SOFTMAX_LOG = 1
AK_SOFTMAX_SCALE_SET = 2
AK_DELTA_RULE_BETA = 1
AK_DELTA_RULE_CHANNEL_GATES = 2
AK_DELTA_RULE_NORMALIZE = 4
AK_DELTA_RULE_TILED_HEADS = 8
AK_DELTA_RULE_TRANSPOSED_STATE = 16
AK_DELTA_RULE_PACKED = 32
AK_DELTA_RULE_SCALE_SET = 64
AK_LINEAR_ATTENTION_GRADIENTS = 1
AK_LOGITS_GRADIENTS = 1
AK_CROSS_ENTROPY_SCALE_SET = 65536
AK_SAMPLE_TEMPERATURE_SET = 65536
AK_MATMUL_A_TRANSPOSED = 1
AK_MATMUL_B_TRANSPOSED = 2
AK_MATMUL_SCALE_SET = 4
ak_log_callback = c.CFUNCTYPE(None, c.c_void_p, c.c_int, c.c_char_p)

class ak_context_params(Struct):
    _fields_ = fields(
        (c.c_uint32, "struct_size flags"),
        (c.c_char_p, "cache_dir"),
        (c.c_uint64, "cache_max_bytes"),
        (c.c_char_p, "devices_file disabled_variants"),
        (ak_log_callback, "log"),
        (c.c_void_p, "log_user"),
        (c.c_uint64, "timeout_ms"),
    )

class ak_cache_info(Struct):
    _fields_ = fields(
        (c.c_uint32, "struct_size entry_count"),
        (c.c_uint64, "size_bytes max_bytes compiled hits"),
        (c.c_char_p, "directory"),
    )

class ak_device_info(Struct):
    _fields_ = fields(
        (c.c_uint32, "struct_size flags api kind vendor_id device_id"),
        (c.c_uint32, "physical_index compute_units subgroup_size max_group_threads"),
        (c.c_uint64, "local_memory_bytes memory_bytes max_allocation_bytes"),
        (c.c_char_p, "id name driver profile unusable_reason choice_reason"),
    )

class ak_device_stats(Struct):
    _fields_ = fields(
        (c.c_uint32, "struct_size program_count"),
        (c.c_uint64, "allocation_count allocated_bytes peak_allocated_bytes"),
    )

class ak_buffer_params(Struct):
    _fields_ = fields(
        (c.c_uint32, "struct_size flags"),
        (c.c_uint64, "size_bytes"),
        (c.c_void_p, "data"),
    )

class ak_tensor(Struct):
    _fields_ = fields(
        (c.c_uint32, "struct_size dtype"),
        (c.c_void_p, "buffer"),
        (c.c_uint64, "offset_bytes rank"),
        (c.c_int64 * AK_MAX_RANK, "sizes strides"),
    )

class ak_stream_params(Struct):
    _fields_ = fields(
        (c.c_uint32, "struct_size timeout_ms"),
        (c.c_uint64, "slice_us"),
    )

class ak_stream_stats(Struct):
    _fields_ = fields(
        (c.c_uint32, "struct_size has_device_time"),
        (c.c_uint64, "dispatch_count submission_count device_ns"),
        (c.c_uint64, "longest_submission_ns"),
    )

class ak_variant_info(Struct):
    _fields_ = fields(
        (c.c_uint32, "struct_size flags"),
        (c.c_char_p, "name unavailable_reason"),
        (c.c_uint64, "dtypes"),
    )

class ak_plan_options(Struct):
    _fields_ = fields(
        (c.c_uint32, "struct_size splits"),
        (c.c_char_p, "variant tunables"),
    )

class ak_plan_info(Struct):
    _fields_ = fields(
        (c.c_uint32, "struct_size compiled_count"),
        (c.c_uint64, "workspace_bytes"),
        (c.c_char_p, "variant tunables passed_over"),
    )

class ak_attention_desc(Struct):
    _fields_ = fields(
        (c.c_uint32, "struct_size flags dtype k_dtype v_dtype mask_dtype"),
        (c.c_uint32, "head_count kv_head_count head_size value_head_size max_q_len"),
        (c.c_uint32, "max_kv_len min_q_len page_size"),
        (c.c_int32, "window_left window_right"),
        (c.c_float, "scale softcap"),
        (c.c_uint64, "max_query_count"),
        (c.c_float, "dropout"),
    )

class ak_attention_args(Struct):
    _fields_ = fields(
        (c.c_uint32, "struct_size flags"),
        (c.POINTER(ak_tensor), "q k v out lse mask kv_lens sinks alibi_slopes page_table"),
        (c.POINTER(ak_tensor), "cu_seqlens_q cu_seqlens_k"),
        (c.c_void_p, "workspace"),
        (c.c_uint64, "workspace_offset_bytes"),
        (c.c_int32, "offset"),
        (c.c_uint32, "kv_len"),
        (c.POINTER(ak_tensor), "stats mask_factors"),
        (c.c_uint64, "seed"),
    )

class ak_attention_backward_args(Struct):
    _fields_ = fields(
        (c.c_uint32, "struct_size flags"),
        (c.POINTER(ak_attention_args), "forward"),
        (c.POINTER(ak_tensor), "dout dq dk dv dsinks dmask"),
        (c.c_void_p, "workspace"),
        (c.c_uint64, "workspace_offset_bytes"),
    )

class ak_kv_append_desc(Struct):
    _fields_ = fields(
        (c.c_uint32, "struct_size flags dtype k_dtype v_dtype"),
    )

class ak_kv_append_args(Struct):
    _fields_ = fields(
        (c.c_uint32, "struct_size flags"),
        (c.POINTER(ak_tensor), "k v k_cache v_cache positions page_table"),
        (c.c_int64, "position"),
    )

class ak_softmax_desc(Struct):
    _fields_ = fields(
        (c.c_uint32, "struct_size flags dtype mask_dtype max_width"),
        (c.c_float, "scale"),
    )

class ak_softmax_args(Struct):
    _fields_ = fields(
        (c.c_uint32, "struct_size flags"),
        (c.POINTER(ak_tensor), "x out mask"),
        (c.c_void_p, "workspace"),
        (c.c_uint64, "workspace_offset_bytes"),
    )

class ak_softmax_backward_args(Struct):
    _fields_ = fields(
        (c.c_uint32, "struct_size flags"),
        (c.POINTER(ak_tensor), "out dout dx"),
        (c.c_void_p, "workspace"),
        (c.c_uint64, "workspace_offset_bytes"),
    )

class ak_delta_rule_desc(Struct):
    _fields_ = fields(
        (c.c_uint32, "struct_size flags dtype head_count key_head_count head_size"),
        (c.c_uint32, "value_head_size max_batch max_length"),
        (c.c_float, "scale"),
    )

class ak_delta_rule_args(Struct):
    _fields_ = fields(
        (c.c_uint32, "struct_size flags"),
        (c.POINTER(ak_tensor), "q k v g beta out state final_state history cu_seqlens"),
        (c.c_void_p, "workspace"),
        (c.c_uint64, "workspace_offset_bytes"),
    )

class ak_linear_attention_desc(Struct):
    _fields_ = fields(
        (c.c_uint32, "struct_size flags dtype head_count head_size value_head_size"),
        (c.c_uint32, "max_batch max_length"),
        (c.c_float, "shift"),
    )

class ak_linear_attention_args(Struct):
    _fields_ = fields(
        (c.c_uint32, "struct_size flags"),
        (c.POINTER(ak_tensor), "q k v out state norm final_state final_norm dout dq dk dv"),
        (c.POINTER(ak_tensor), "dfinal_state dfinal_norm dstate dnorm"),
        (c.c_void_p, "workspace"),
        (c.c_uint64, "workspace_offset_bytes"),
    )

class ak_logits_desc(Struct):
    _fields_ = fields(
        (c.c_uint32, "struct_size flags dtype vocabulary_size hidden_size max_rows"),
        (c.c_uint32, "chunk_rows chunk_columns"),
    )

class ak_cross_entropy_args(Struct):
    _fields_ = fields(
        (c.c_uint32, "struct_size flags"),
        (c.POINTER(ak_tensor), "logits hidden weight targets loss row_losses report dlogits"),
        (c.POINTER(ak_tensor), "dhidden dweight"),
        (c.c_void_p, "workspace"),
        (c.c_uint64, "workspace_offset_bytes"),
        (c.c_float, "gradient_scale"),
        (c.c_uint32, "reserved"),
    )

class ak_sample_args(Struct):
    _fields_ = fields(
        (c.c_uint32, "struct_size flags"),
        (c.POINTER(ak_tensor), "logits hidden weight tokens"),
        (c.c_void_p, "workspace"),
        (c.c_uint64, "workspace_offset_bytes seed row_offset"),
        (c.c_float, "temperature"),
        (c.c_uint32, "reserved"),
    )

class ak_matmul_desc(Struct):
    _fields_ = fields(
        (c.c_uint32, "struct_size flags dtype b_dtype out_dtype"),
        (c.c_float, "scale"),
    )

class ak_matmul_args(Struct):
    _fields_ = fields(
        (c.c_uint32, "struct_size flags"),
        (c.POINTER(ak_tensor), "a b out"),
    )

class PlainAttentionOptions(TypedDict, total=False):
    causal: bool  # a query sees no key after its position
    softcap: float | None  # scores become X * tanh(score / X)
    round_q: bool  # an f32 Q may be rounded to 16 bits, for matrix units
    tiled_mask: bool  # the mask repeats along the batch and the heads, as in ggml
    mask_gradient: bool  # with dout: also dmask, the gradient of a mask of floats

FUNCTIONS: dict[str, list[Any]] = {
    "ak_version": [c.c_char_p],
    "ak_status_name": [c.c_char_p, c.c_int],
    "ak_last_error": [c.c_char_p],
    "ak_context_create": [c.c_int, c.POINTER(ak_context_params), c.POINTER(c.c_void_p)],
    "ak_context_destroy": [None, c.c_void_p],
    "ak_cache_get_info": [c.c_int, c.c_void_p, c.POINTER(ak_cache_info)],
    "ak_cache_clear": [c.c_int, c.c_void_p],
    "ak_context_count_devices": [c.c_int, c.c_void_p, c.POINTER(c.c_uint32)],
    "ak_context_get_device_info": [c.c_int, c.c_void_p, c.c_uint32, c.POINTER(ak_device_info)],
    "ak_context_select_devices": [c.c_int, c.c_void_p, c.c_char_p, c.POINTER(c.c_uint32), c.c_uint32, c.POINTER(c.c_uint32)],
    "ak_device_open": [c.c_int, c.c_void_p, c.c_char_p, c.POINTER(c.c_void_p)],
    "ak_device_close": [None, c.c_void_p],
    "ak_device_get_info": [c.c_int, c.c_void_p, c.POINTER(ak_device_info)],
    "ak_device_get_stats": [c.c_int, c.c_void_p, c.POINTER(ak_device_stats)],
    "ak_device_reset_peak": [c.c_int, c.c_void_p],
    "ak_buffer_create": [c.c_int, c.c_void_p, c.POINTER(ak_buffer_params), c.POINTER(c.c_void_p)],
    "ak_buffer_destroy": [None, c.c_void_p],
    "ak_buffer_write": [c.c_int, c.c_void_p, c.c_uint64, c.c_void_p, c.c_uint64],
    "ak_buffer_read": [c.c_int, c.c_void_p, c.c_uint64, c.c_void_p, c.c_uint64],
    "ak_buffer_map": [c.c_int, c.c_void_p, c.POINTER(c.c_void_p)],
    "ak_buffer_unmap": [c.c_int, c.c_void_p],
    "ak_dtype_name": [c.c_char_p, c.c_int],
    "ak_dtype_bytes": [c.c_uint64, c.c_int, c.c_uint64],
    "ak_stream_create": [c.c_int, c.c_void_p, c.POINTER(ak_stream_params), c.POINTER(c.c_void_p)],
    "ak_stream_destroy": [None, c.c_void_p],
    "ak_stream_submit": [c.c_int, c.c_void_p],
    "ak_stream_finish": [c.c_int, c.c_void_p],
    "ak_stream_check_ranges": [c.c_int, c.c_void_p],
    "ak_stream_cancel": [c.c_int, c.c_void_p],
    "ak_stream_get_stats": [c.c_int, c.c_void_p, c.POINTER(ak_stream_stats)],
    "ak_context_count_variants": [c.c_int, c.c_void_p, c.c_uint32, c.c_int, c.POINTER(c.c_uint32)],
    "ak_context_get_variant_info": [c.c_int, c.c_void_p, c.c_uint32, c.c_int, c.c_uint32, c.POINTER(ak_variant_info)],
    "ak_plan_get_info": [c.c_int, c.c_void_p, c.POINTER(ak_plan_info)],
    "ak_plan_destroy": [None, c.c_void_p],
    "ak_attention_plan": [c.c_int, c.c_void_p, c.POINTER(ak_attention_desc), c.POINTER(ak_plan_options), c.POINTER(c.c_void_p)],
    "ak_attention_run": [c.c_int, c.c_void_p, c.c_void_p, c.POINTER(ak_attention_args)],
    "ak_attention_backward_plan": [c.c_int, c.c_void_p, c.POINTER(ak_attention_desc), c.POINTER(ak_plan_options), c.POINTER(c.c_void_p)],
    "ak_attention_backward_run": [c.c_int, c.c_void_p, c.c_void_p, c.POINTER(ak_attention_backward_args)],
    "ak_kv_append_plan": [c.c_int, c.c_void_p, c.POINTER(ak_kv_append_desc), c.POINTER(ak_plan_options), c.POINTER(c.c_void_p)],
    "ak_kv_append_run": [c.c_int, c.c_void_p, c.c_void_p, c.POINTER(ak_kv_append_args)],
    "ak_softmax_plan": [c.c_int, c.c_void_p, c.POINTER(ak_softmax_desc), c.POINTER(ak_plan_options), c.POINTER(c.c_void_p)],
    "ak_softmax_run": [c.c_int, c.c_void_p, c.c_void_p, c.POINTER(ak_softmax_args)],
    "ak_softmax_backward_plan": [c.c_int, c.c_void_p, c.POINTER(ak_softmax_desc), c.POINTER(ak_plan_options), c.POINTER(c.c_void_p)],
    "ak_softmax_backward_run": [c.c_int, c.c_void_p, c.c_void_p, c.POINTER(ak_softmax_backward_args)],
    "ak_delta_rule_plan": [c.c_int, c.c_void_p, c.POINTER(ak_delta_rule_desc), c.POINTER(ak_plan_options), c.POINTER(c.c_void_p)],
    "ak_delta_rule_run": [c.c_int, c.c_void_p, c.c_void_p, c.POINTER(ak_delta_rule_args)],
    "ak_linear_attention_plan": [c.c_int, c.c_void_p, c.POINTER(ak_linear_attention_desc), c.POINTER(ak_plan_options), c.POINTER(c.c_void_p)],
    "ak_linear_attention_run": [c.c_int, c.c_void_p, c.c_void_p, c.POINTER(ak_linear_attention_args)],
    "ak_cross_entropy_plan": [c.c_int, c.c_void_p, c.POINTER(ak_logits_desc), c.POINTER(ak_plan_options), c.POINTER(c.c_void_p)],
    "ak_cross_entropy_run": [c.c_int, c.c_void_p, c.c_void_p, c.POINTER(ak_cross_entropy_args)],
    "ak_sample_plan": [c.c_int, c.c_void_p, c.POINTER(ak_logits_desc), c.POINTER(ak_plan_options), c.POINTER(c.c_void_p)],
    "ak_sample_run": [c.c_int, c.c_void_p, c.c_void_p, c.POINTER(ak_sample_args)],
    "ak_matmul_plan": [c.c_int, c.c_void_p, c.POINTER(ak_matmul_desc), c.POINTER(ak_plan_options), c.POINTER(c.c_void_p)],
    "ak_matmul_run": [c.c_int, c.c_void_p, c.c_void_p, c.POINTER(ak_matmul_args)],
}
