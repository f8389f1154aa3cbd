"""Small graphs of attention on ggml's Vulkan back end, through its C interface."""

import ctypes
from ctypes import c_bool, c_float, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import llama_cpp
import numpy as np
from numpy.typing import NDArray

F32, F16 = 0, 1
library = ctypes.CDLL(str(Path(llama_cpp.__file__).parent / "lib/libggml.so"))


class InitParams(ctypes.Structure):
    _fields_ = [("size", c_size_t), ("memory", c_void_p), ("no_alloc", c_bool)]


def ggml(name: str, *arguments: Any) -> c_void_p:
    function = getattr(library, f"ggml_{name}")
    function.restype = c_void_p
    return c_void_p(function(*arguments))


def copy(direction: str, tensor: c_void_p, array: NDArray[Any]) -> None:
    data = c_void_p(array.ctypes.data)
    ggml(f"backend_tensor_{direction}", tensor, data, c_size_t(0), c_size_t(array.nbytes))


class Attention:
    def __init__(self, heads: int, queries: int, keys: int, size: int, v_heads: int = 0) -> None:
        random = np.random.default_rng(0)
        self.scale = size**-0.5
        self.inputs: list[NDArray[Any]] = [
            random.normal(size=(heads, queries, size)).astype(np.float32),
            random.normal(size=(heads, keys, size)).astype(np.float16),
            random.normal(size=(v_heads or heads, keys, size)).astype(np.float16),
        ]
        self.backend = ggml("backend_init_by_name", b"Vulkan0", None)
        context = ggml("init", InitParams(1 << 20, None, True))
        tensors = [
            ggml("new_tensor_3d", context, kind, *map(c_int64, array.shape[::-1]))
            for kind, array in zip((F32, F16, F16), self.inputs, strict=True)
        ]
        numbers = map(c_float, (self.scale, 0, 0))
        self.node = ggml("flash_attn_ext", context, *tensors, None, *numbers)
        self.graph = ggml("new_graph", context)
        ggml("build_forward_expand", self.graph, self.node)
        self.buffer = ggml("backend_alloc_ctx_tensors", context, self.backend)
        for tensor, array in zip(tensors, self.inputs, strict=True):
            copy("set", tensor, array)

    def queue(self, times: int) -> None:
        for _ in range(times):
            ggml("backend_graph_compute_async", self.backend, self.graph)

    def finish(self) -> None:
        """Waits, checks the result, and frees the back end."""
        ggml("backend_synchronize", self.backend)
        q, k, v = (array.astype(np.float32) for array in self.inputs)
        weights = np.exp(q @ k.swapaxes(1, 2) * self.scale)
        expected = (weights @ v / weights.sum(-1, keepdims=True)).swapaxes(0, 1)
        result = np.empty(expected.shape, np.float32)
        copy("get", self.node, result)
        # The limit of ggml's own tests.
        assert np.square(result - expected).sum() < 5e-4 * np.square(expected).sum()
        ggml("backend_buffer_free", self.buffer)
        ggml("backend_free", self.backend)


def attend_in_layers(masks: list[NDArray[np.float16]], order: list[int | tuple[int, int]]) -> None:
    """One graph, run twice with the masks exchanged. In `order`, a number is attention under that
    mask, and a pair copies one mask over another. Q is 0, so a result is a mean of V's rows."""
    (queries, keys), size = masks[0].shape, 32
    values = np.random.default_rng(0).normal(size=(keys, size)).astype(np.float16)
    backend = ggml("backend_init_by_name", b"Vulkan0", None)
    context = ggml("init", InitParams(1 << 20, None, True))
    graph = ggml("new_graph", context)
    q, kv, *tensors = (
        ggml("new_tensor_2d", context, kind, c_int64(columns), c_int64(rows))
        for kind, rows, columns in [(F32, queries, size), (F16, keys, size)]
        + [(F16, queries, keys)] * len(masks)
    )
    nodes = [
        ggml("cpy", context, *(tensors[index] for index in step))
        if isinstance(step, tuple)
        else ggml("flash_attn_ext", context, q, kv, kv, tensors[step], *map(c_float, (1, 0, 0)))
        for step in order
    ]
    for node in nodes:
        ggml("build_forward_expand", graph, node)
    ggml("backend_alloc_ctx_tensors", context, backend)
    copy("set", q, np.zeros((queries, size), np.float32))
    copy("set", kv, values)
    for held in (list(masks), masks[::-1]):
        for tensor, mask in zip(tensors, held, strict=True):
            copy("set", tensor, mask)
        ggml("backend_graph_compute", backend, graph)
        for step, node in zip(order, nodes, strict=True):
            if isinstance(step, tuple):
                held[step[1]] = held[step[0]]
                continue
            weights, result = np.exp(held[step], dtype=float), np.empty((queries, size), np.float32)
            copy("get", node, result)
            assert np.abs(result - weights @ values / weights.sum(1, keepdims=True)).max() < 2e-3
    ggml("backend_free", backend)
