"""What a function may be given: NumPy arrays or PyTorch tensors."""

from __future__ import annotations

import importlib
import tracemalloc
from collections.abc import Callable
from typing import Any

from . import DECLINED, Record, Verdict

TYPES = {"f32": "float32", "f16": "float16", "bf16": "bfloat16", "bool": "bool"}


class Arrays:
    """NumPy arrays."""

    def __init__(self) -> None:
        self.numpy = importlib.import_module("numpy")
        self.numpy.seterr(all="ignore")
        self.on_gpu = False
        self.name = f"NumPy {self.numpy.__version__}"

    def make(self, raw: bytearray, about: Record) -> tuple[Any, Any]:
        """Gives a copy of the storage, and the tensor that is a view of it."""
        if about["dtype"] == "bf16":
            raise Verdict(DECLINED, "NumPy has no bf16")
        storage = self.numpy.frombuffer(raw, TYPES[about["dtype"]]).copy()
        strides = [stride * storage.itemsize for stride in about["strides"]]
        return storage, self.numpy.ndarray(about["sizes"], storage.dtype, storage, 0, strides)

    def to_bytes(self, storage: Any) -> bytes:
        return bytes(storage.tobytes())

    def to_floats(self, tensor: Any) -> Any:
        return self.numpy.ascontiguousarray(tensor, "float32")

    def dense(self, tensor: Any) -> Any:
        return self.numpy.ascontiguousarray(tensor)

    def normalise(self, tensor: Any) -> Any:
        wide = tensor.astype("float64")
        return (wide / ((wide * wide).sum(-1, keepdims=True) + 1e-6) ** 0.5).astype(tensor.dtype)

    def wait(self) -> None:
        """Until the device is idle."""

    def measure_memory(self, work: Callable[[], Any]) -> int | None:
        """The most that the work holds, or None when the framework does not tell."""
        tracemalloc.start()
        try:
            work()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    def materialise(self, q: Any, k: Any, v: Any, is_causal: bool, scale: float) -> Any:
        np = self.numpy  # which has no fast product in 16 bits
        rows = q.astype("float32").reshape(*k.shape[:2], -1, q.shape[3])
        scores = (rows @ k.astype("float32").swapaxes(2, 3)).reshape(*q.shape[:3], -1) * scale
        if is_causal:
            scores += np.triu(np.full(scores.shape[2:], -np.inf, "float32"), 1)
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        weights /= weights.sum(-1, keepdims=True)
        return weights.reshape(*rows.shape[:3], -1) @ v.astype("float32")


class Tensors(Arrays):
    """PyTorch tensors on one device."""

    def __init__(self, device: str) -> None:
        super().__init__()
        self.torch = torch = importlib.import_module("torch")
        found = (name for name in ("cuda", "xpu", "mps") if hasattr(torch, name))
        usable = next((name for name in found if getattr(torch, name).is_available()), "cpu")
        self.device = torch.empty(1, device=device or usable).device
        self.on_gpu = self.device.type != "cpu"
        self.module = getattr(torch, self.device.type)
        if self.device.index:
            self.module.set_device(self.device)
        where = getattr(self.module, "get_device_name", lambda: self.device.type)()
        self.name = f"PyTorch {torch.__version__} on {where}"

    def make(self, raw: bytearray, about: Record) -> tuple[Any, Any]:
        dtype = getattr(self.torch, TYPES[about["dtype"]])
        storage = self.torch.frombuffer(raw, dtype=dtype).to(self.device, copy=True)
        return storage, storage.as_strided(about["sizes"], about["strides"])

    def to_bytes(self, storage: Any) -> bytes:
        return bytes(storage.detach().view(self.torch.uint8).cpu().numpy().tobytes())

    def to_floats(self, tensor: Any) -> Any:
        return super().to_floats(self.torch.as_tensor(tensor).detach().float().cpu().numpy())

    def dense(self, tensor: Any) -> Any:
        return tensor.contiguous()

    def normalise(self, tensor: Any) -> Any:
        wide = tensor.float()
        return (wide * (wide.square().sum(-1, keepdim=True) + 1e-6).rsqrt()).to(tensor.dtype)

    def wait(self) -> None:
        self.module.synchronize()

    def measure_memory(self, work: Callable[[], Any]) -> int | None:
        if not hasattr(self.module, "max_memory_allocated"):
            return None
        self.module.reset_peak_memory_stats()
        held = self.module.memory_allocated()
        work()
        return int(self.module.max_memory_allocated() - held)

    def materialise(self, q: Any, k: Any, v: Any, is_causal: bool, scale: float) -> Any:
        if not self.on_gpu:  # where products in 16 bits are slow
            q, k, v = q.float(), k.float(), v.float()
        rows = (q * scale).reshape(*k.shape[:2], -1, q.shape[3])
        scores = (rows @ k.transpose(2, 3)).view(*q.shape[:3], -1)
        if is_causal:
            hidden = self.torch.ones(scores.shape[2:], dtype=bool, device=self.device).triu(1)
            scores = scores.masked_fill(hidden, -float("inf"))
        return (scores.softmax(-1).view(*rows.shape[:3], -1) @ v).view(*q.shape[:3], -1)
