"""Attention and softmax kernels for Vulkan and OpenCL devices, on NumPy arrays.

An operation's results are of the same kind as its first argument: arrays for an array, and tensors
that stay on the device for a Tensor. `attnkit.torch` and `attnkit.transformers` are imported apart.
"""

from attnkit import _library
from attnkit._attention import (
    AttentionGradients,
    AttentionOptions,
    AttentionResult,
    attention,
    attention_backward,
    attention_forward,
)
from attnkit._check_kernel import check_kernel
from attnkit._delta import DeltaRuleResult, delta_rule
from attnkit._device import (
    Device,
    DeviceInfo,
    DeviceStats,
    default_device,
    devices,
    set_default_device,
)
from attnkit._kv_append import kv_append
from attnkit._linear import (
    LinearAttentionGradients,
    LinearAttentionResult,
    linear_attention,
    linear_attention_backward,
)
from attnkit._logits import CrossEntropyResult, cross_entropy, sample
from attnkit._matmul import matmul
from attnkit._softmax import log_softmax, softmax, softmax_backward
from attnkit._tensor import Tensor, empty, to_device, zeros
from attnkit.errors import (
    CompileError,
    DeviceLostError,
    DeviceTimeoutError,
    Error,
    FileError,
    InvalidError,
    NoDeviceError,
    OutOfMemoryError,
    OutOfRangeError,
    UnsupportedError,
)

__version__ = _library.to_text(_library.library.ak_version())

__all__ = [
    "AttentionGradients",
    "AttentionOptions",
    "AttentionResult",
    "CompileError",
    "CrossEntropyResult",
    "DeltaRuleResult",
    "Device",
    "DeviceInfo",
    "DeviceLostError",
    "DeviceStats",
    "DeviceTimeoutError",
    "Error",
    "FileError",
    "InvalidError",
    "LinearAttentionGradients",
    "LinearAttentionResult",
    "NoDeviceError",
    "OutOfMemoryError",
    "OutOfRangeError",
    "Tensor",
    "UnsupportedError",
    "attention",
    "attention_backward",
    "attention_forward",
    "check_kernel",
    "cross_entropy",
    "default_device",
    "delta_rule",
    "devices",
    "empty",
    "kv_append",
    "linear_attention",
    "linear_attention_backward",
    "log_softmax",
    "matmul",
    "sample",
    "set_default_device",
    "softmax",
    "softmax_backward",
    "to_device",
    "zeros",
]
