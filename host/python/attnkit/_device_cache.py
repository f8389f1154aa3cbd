"""A KV cache for transformers whose keys and values stay on attnkit's device.

A model may do anything with what its cache returns. So that is a tensor in every respect, which
comes to the host at the first operation on it. Only attention and appending leave it where it is.
"""

from typing import Any

import torch
from torch.utils._pytree import tree_map_only
from transformers.cache_utils import DynamicCache, DynamicLayer

import attnkit
from attnkit._autograd import FLOAT_TYPES, _fetch, _send
from attnkit._call import round_length
from attnkit.errors import UnsupportedError

_LEAST_ROOM = 256


class DeviceRows(torch.Tensor):
    """The keys or the values of a layer, (B, H, S, D). Its elements never change on the device."""

    rows: attnkit.Tensor | None  # None once it is on the host, where it may be changed
    room: attnkit.Tensor | None  # `rows` and what follows, until somebody appends there
    _host: torch.Tensor

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls: Any, room: attnkit.Tensor, length: int, like: torch.Tensor) -> "DeviceRows":
        rows = room[:, :, :length]
        self: DeviceRows = torch.Tensor._make_wrapper_subclass(
            cls, rows.shape, dtype=like.dtype, device=like.device
        )
        self.rows, self.room = rows, room
        return self

    def __init__(self, *_: object) -> None:
        pass

    def on_host(self) -> torch.Tensor:
        if self.rows is not None:
            dense = attnkit.empty(self.rows.shape, self.rows.dtype, device=self.rows.device)
            attnkit.kv_append(dense, None, self.rows, None)
            with torch.inference_mode(self.is_inference()):
                self._host = _fetch(dense, self.dtype, self.device)
            self.rows = self.room = None
        return self._host

    @classmethod
    def __torch_dispatch__(
        cls, operator: Any, _types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        arguments, keywords = tree_map_only(cls, cls.on_host, (arguments, keywords or {}))
        return operator(*arguments, **keywords)

    # PyTorch refuses these two for a subclass, and never dispatches them.
    def numpy(self, *, force: bool = False) -> Any:
        return self.on_host().numpy(force=force)

    def tolist(self) -> Any:
        return self.on_host().tolist()

    def __deepcopy__(self, _memo: Any) -> torch.Tensor:
        return self.on_host().clone()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.on_host().__reduce_ex__(protocol)

    def __repr__(self, **_: Any) -> str:
        return repr(self._host if self.rows is None else self.rows)


def rows_on_device(tensor: torch.Tensor) -> attnkit.Tensor | None:
    return tensor.rows if isinstance(tensor, DeviceRows) else None


def _append(old: torch.Tensor, new: torch.Tensor) -> DeviceRows:
    """What `torch.cat` gives along the tokens."""
    if new.requires_grad:
        raise UnsupportedError("a DeviceCache keeps no gradients; use it under torch.no_grad()")
    if new.dim() != 4 or new.dtype not in FLOAT_TYPES:
        raise UnsupportedError(
            f"the model caches {new.dtype} {tuple(new.shape)}; a DeviceCache takes (B, H, S, D) "
            "in float32, float16 or bfloat16"
        )
    kept, room = None, None
    if isinstance(old, DeviceRows) and old.rows is not None and old.dtype == new.dtype:
        kept, room, old.room = old.rows, old.room, None
    elif old.numel():
        new = torch.cat([old, new], dim=2)
    device = attnkit.default_device() if kept is None else kept.device
    start = 0 if kept is None else kept.shape[2]
    length = start + new.shape[2]
    if room is None or length > room.shape[2]:
        shape = (*new.shape[:2], round_length(length, _LEAST_ROOM), new.shape[3])
        room = attnkit.empty(shape, FLOAT_TYPES[new.dtype].name, device=device)
        if kept is not None:
            attnkit.kv_append(room, None, kept, None)
    attnkit.kv_append(room, None, _send(device, new), None, position=start)
    return DeviceRows(room, length, new)


class _DeviceLayer(DynamicLayer):
    keys: torch.Tensor
    values: torch.Tensor

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *_: Any, **__: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        if not self.is_initialized:
            self.lazy_initialization(key_states, value_states)
        self.keys, self.values = _append(self.keys, key_states), _append(self.values, value_states)
        return self.keys, self.values


class DeviceCache(DynamicCache):
    """A DynamicCache on the default device, so that a step sends only its new tokens.

    Give it the model's `config`, and pass it as the model's cache. Layers with a window or a
    recurrent state, which do not grow, stay in PyTorch.
    """

    layers: list[Any]
    layer_class_to_replicate: type | None

    def __init__(self, config: Any = None) -> None:
        super().__init__(config=config)
        self.layers = [_DeviceLayer() if type(one) is DynamicLayer else one for one in self.layers]
        if self.layer_class_to_replicate:
            self.layer_class_to_replicate = _DeviceLayer
