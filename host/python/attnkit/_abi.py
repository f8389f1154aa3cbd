"""The part of the C headers that the package uses, under the headers' own names."""

import ctypes
import operator
from ctypes import POINTER, c_char_p, c_float, c_int32, c_int64, c_uint32, c_uint64, c_void_p
from typing import Any

from attnkit.errors import InvalidError

AK_ERROR_INVALID = 1
AK_ERROR_UNSUPPORTED = 2
AK_ERROR_OUT_OF_MEMORY = 3
AK_ERROR_COMPILE = 4
AK_ERROR_NO_DEVICE = 5
AK_ERROR_TIMEOUT = 6
AK_ERROR_DEVICE_LOST = 8
AK_ERROR_IO = 9
AK_ERROR_OUT_OF_RANGE = 10

AK_LOG_ERROR = 1
AK_LOG_WARNING = 2
AK_LOG_INFO = 3
AK_CONTEXT_ALLOW_SOFTWARE = 1
AK_API_VULKAN = 1
AK_API_OPENCL = 2
AK_DEVICE_DISCRETE = 1
AK_DEVICE_INTEGRATED = 2
AK_DEVICE_SOFTWARE = 3

AK_F32 = 1
AK_F16 = 2
AK_BF16 = 3
AK_I32 = 4
AK_BOOL = 5
AK_Q8_0 = 6
AK_Q4_0 = 7
AK_MAX_RANK = 4
AK_MAX_LENGTH = 1 << 28
AK_STATS_SIZE = 4

AK_ATTENTION_CAUSAL = 1
AK_ATTENTION_ALIBI = 2
AK_ATTENTION_PACKED = 4
AK_ATTENTION_SCALE_SET = 8
AK_ATTENTION_WINDOW_LEFT_SET = 16
AK_ATTENTION_WINDOW_RIGHT_SET = 32
AK_ATTENTION_OFFSET_SET = 1 << 16
AK_ATTENTION_KV_LEN_SET = 1 << 17
AK_SOFTMAX_LOG = 1
AK_SOFTMAX_SCALE_SET = 2
AK_MATMUL_A_TRANSPOSED = 1
AK_MATMUL_B_TRANSPOSED = 2
AK_MATMUL_SCALE_SET = 4
AK_LINEAR_ATTENTION_GRADIENTS = 1
AK_LOGITS_GRADIENTS = 1
AK_CROSS_ENTROPY_SCALE_SET = 1 << 16
AK_SAMPLE_TEMPERATURE_SET = 1 << 16
AK_IGNORED_TARGET = -100


class Struct(ctypes.Structure):
    """Sets `struct_size`, leaves None at the default, and refuses what ctypes would wrap around."""

    def __init__(self, **values: Any) -> None:
        super().__init__(struct_size=ctypes.sizeof(self))
        kinds = {field[0]: field[1] for field in self._fields_}
        for name, value in values.items():
            if value is None:
                continue
            if kinds[name] in (c_int32, c_int64, c_uint32, c_uint64):
                value = _fit_integer(name, value, kinds[name])
            setattr(self, name, value)


def _fit_integer(name: str, value: Any, kind: Any) -> int:
    try:
        integer = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} is {value!r}; it must be an integer") from None
    if kind(integer).value != integer:
        raise InvalidError(f"{name} is {integer}, which is out of range")
    return integer


def _layout(*runs: tuple[Any, str]) -> list[tuple[str, Any]]:
    """Each run is a type and the names of the neighbouring fields that have it."""
    fields = [(name, kind) for kind, names in runs for name in names.split()]
    return [("struct_size", c_uint32), *fields]


ak_log_callback = ctypes.CFUNCTYPE(None, c_void_p, c_uint32, c_char_p)


class ak_context_params(Struct):
    _fields_ = _layout(
        (c_uint32, "flags"),
        (c_char_p, "cache_dir"),
        (c_uint64, "cache_max_bytes"),
        (c_char_p, "devices_file disabled_variants"),
        (ak_log_callback, "log"),
        (c_void_p, "log_user"),
        (c_uint64, "timeout_ms"),
    )


class ak_device_info(Struct):
    _fields_ = _layout(
        (c_uint32, "flags api kind vendor_id device_id physical_index compute_units"),
        (c_uint32, "subgroup_size max_group_threads"),
        (c_uint64, "local_memory_bytes memory_bytes max_allocation_bytes"),
        (c_char_p, "id name driver profile unusable_reason choice_reason"),
    )


class ak_device_stats(Struct):
    _fields_ = _layout(
        (c_uint32, "program_count"),
        (c_uint64, "allocation_count allocated_bytes peak_allocated_bytes"),
    )


class ak_buffer_params(Struct):
    _fields_ = _layout((c_uint32, "flags"), (c_uint64, "size_bytes"), (c_void_p, "data"))


class ak_tensor(Struct):
    _fields_ = _layout(
        (c_uint32, "dtype"),
        (c_void_p, "buffer"),
        (c_uint64, "offset_bytes rank"),
        (c_int64 * AK_MAX_RANK, "sizes strides"),
    )


class ak_plan_options(Struct):
    _fields_ = _layout((c_uint32, "splits"), (c_char_p, "variant tunables"))


class ak_plan_info(Struct):
    _fields_ = _layout(
        (c_uint32, "compiled_count"),
        (c_uint64, "workspace_bytes"),
        (c_char_p, "variant tunables passed_over"),
    )


_tensor = POINTER(ak_tensor)
_workspace = ((c_void_p, "workspace"), (c_uint64, "workspace_offset_bytes"))


class ak_attention_desc(Struct):
    _fields_ = _layout(
        (c_uint32, "flags dtype k_dtype v_dtype mask_dtype head_count kv_head_count head_size"),
        (c_uint32, "value_head_size max_q_len max_kv_len min_q_len page_size"),
        (c_int32, "window_left window_right"),
        (c_float, "scale softcap"),
        (c_uint64, "max_query_count"),
    )


class ak_attention_args(Struct):
    _fields_ = _layout(
        (c_uint32, "flags"),
        (_tensor, "q k v out lse mask kv_lens sinks alibi_slopes page_table"),
        (_tensor, "cu_seqlens_q cu_seqlens_k"),
        *_workspace,
        (c_int32, "offset"),
        (c_uint32, "kv_len"),
        (_tensor, "stats"),
    )


class ak_attention_backward_args(Struct):
    _fields_ = _layout(
        (c_uint32, "flags"),
        (POINTER(ak_attention_args), "forward"),
        (_tensor, "dout dq dk dv dsinks dmask"),
        *_workspace,
    )


class ak_kv_append_desc(Struct):
    _fields_ = _layout((c_uint32, "flags dtype k_dtype v_dtype"))


class ak_kv_append_args(Struct):
    _fields_ = _layout(
        (c_uint32, "flags"),
        (_tensor, "k v k_cache v_cache positions page_table"),
        (c_int64, "position"),
    )


class ak_softmax_desc(Struct):
    _fields_ = _layout((c_uint32, "flags dtype mask_dtype max_width"), (c_float, "scale"))


class ak_softmax_args(Struct):
    _fields_ = _layout((c_uint32, "flags"), (_tensor, "x out mask"), *_workspace)


class ak_softmax_backward_args(Struct):
    _fields_ = _layout((c_uint32, "flags"), (_tensor, "out dout dx"), *_workspace)


class ak_matmul_desc(Struct):
    _fields_ = _layout((c_uint32, "flags dtype b_dtype out_dtype"), (c_float, "scale"))


class ak_matmul_args(Struct):
    _fields_ = _layout((c_uint32, "flags"), (_tensor, "a b out"))


class ak_linear_attention_desc(Struct):
    _fields_ = _layout(
        (c_uint32, "flags dtype head_count head_size value_head_size max_batch max_length"),
        (c_float, "shift"),
    )


class ak_linear_attention_args(Struct):
    _fields_ = _layout(
        (c_uint32, "flags"),
        (_tensor, "q k v out state norm final_state final_norm"),
        (_tensor, "dout dq dk dv dfinal_state dfinal_norm dstate dnorm"),
        *_workspace,
    )


class ak_logits_desc(Struct):
    _fields_ = _layout(
        (c_uint32, "flags dtype vocabulary_size hidden_size max_rows chunk_rows chunk_columns")
    )


class ak_cross_entropy_args(Struct):
    _fields_ = _layout(
        (c_uint32, "flags"),
        (_tensor, "logits hidden weight targets loss row_losses report dlogits dhidden dweight"),
        *_workspace,
        (c_float, "gradient_scale"),
        (c_uint32, "reserved"),
    )


class ak_sample_args(Struct):
    _fields_ = _layout(
        (c_uint32, "flags"),
        (_tensor, "logits hidden weight tokens"),
        *_workspace,
        (c_uint64, "seed row_offset"),
        (c_float, "temperature"),
        (c_uint32, "reserved"),
    )


# Each has ak_NAME_plan, which takes the first struct, and ak_NAME_run, which takes the second.
OPERATIONS: dict[str, tuple[type[Struct], type[Struct]]] = {
    "attention": (ak_attention_desc, ak_attention_args),
    "attention_backward": (ak_attention_desc, ak_attention_backward_args),
    "kv_append": (ak_kv_append_desc, ak_kv_append_args),
    "softmax": (ak_softmax_desc, ak_softmax_args),
    "softmax_backward": (ak_softmax_desc, ak_softmax_backward_args),
    "matmul": (ak_matmul_desc, ak_matmul_args),
    "linear_attention": (ak_linear_attention_desc, ak_linear_attention_args),
    "cross_entropy": (ak_logits_desc, ak_cross_entropy_args),
    "sample": (ak_logits_desc, ak_sample_args),
}

ak_status = ctypes.c_int
_created = POINTER(c_void_p)

# The result's type, then the parameters'.
FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "ak_version": (c_char_p,),
    "ak_last_error": (c_char_p,),
    "ak_context_create": (ak_status, POINTER(ak_context_params), _created),
    "ak_context_destroy": (None, c_void_p),
    "ak_context_count_devices": (ak_status, c_void_p, POINTER(c_uint32)),
    "ak_context_get_device_info": (ak_status, c_void_p, c_uint32, POINTER(ak_device_info)),
    "ak_device_open": (ak_status, c_void_p, c_char_p, _created),
    "ak_device_close": (None, c_void_p),
    "ak_device_get_info": (ak_status, c_void_p, POINTER(ak_device_info)),
    "ak_device_get_stats": (ak_status, c_void_p, POINTER(ak_device_stats)),
    "ak_buffer_create": (ak_status, c_void_p, POINTER(ak_buffer_params), _created),
    "ak_buffer_destroy": (None, c_void_p),
    "ak_buffer_write": (ak_status, c_void_p, c_uint64, c_void_p, c_uint64),
    "ak_buffer_read": (ak_status, c_void_p, c_uint64, c_void_p, c_uint64),
    "ak_stream_create": (ak_status, c_void_p, c_void_p, _created),
    "ak_stream_destroy": (None, c_void_p),
    "ak_stream_finish": (ak_status, c_void_p),
    "ak_plan_get_info": (ak_status, c_void_p, POINTER(ak_plan_info)),
    "ak_plan_destroy": (None, c_void_p),
    **{
        f"ak_{name}_plan": (ak_status, c_void_p, POINTER(desc), POINTER(ak_plan_options), _created)
        for name, (desc, _) in OPERATIONS.items()
    },
    **{
        f"ak_{name}_run": (ak_status, c_void_p, c_void_p, POINTER(args))
        for name, (_, args) in OPERATIONS.items()
    },
}
