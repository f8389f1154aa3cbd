"""Calls somebody's attention function for the command, whose side is host/foreign/python.c.

The command carries this text and runs it in the user's Python, so it imports nothing of attnkit.
"""

from __future__ import annotations

import ctypes
import functools
import importlib.util
import inspect
import json
import os
import re
import signal
import sys
import threading
import time
import traceback
import tracemalloc
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

Record = dict[str, Any]
Function = Callable[..., Any]

# In the order of the enums in host/foreign/kernel.h.
GIVEN, DECLINED, NEVER, BROKEN_PROMISE, ERROR = range(5)
NO_GUARD, SHORT_V, NARROW_K, FEWER_SEQUENCES, THREE_AXES = range(5)
THE_KERNEL, MATERIALISED, SDPA = range(3)

NAMES = {
    "causal": ("is_causal", "causal"),
    "mask": ("attn_mask", "mask", "attention_mask"),
    "scale": ("scale", "softmax_scale", "sm_scale"),
    "window": ("window_size",),
    "softcap": ("softcap",),
    "alibi_slopes": ("alibi_slopes",),
    "sinks": ("sinks",),
    "grouped": ("enable_gqa",),
    "dropout": ("dropout_p",),
}
TYPES = {"f32": "float32", "f16": "float16", "bf16": "bfloat16", "bool": "bool"}

# PyTorch, FlashAttention and Triton have no exception of their own for what they do not take.
REFUSAL = re.compile(
    "No available kernel|No viable backend|No execution plans|not implemented|not supported"
    "|only supports?|unsupported|must have contiguous|view size is not compatible"
    "|CompilationError|CompileTimeAssertionFailure|OutOfResources|OutOfMemory|^MemoryError",
    re.IGNORECASE,
)
NO_GRADIENTS = re.compile("requires? grad|in-?place operation|automatic differentiation")
LOST_DEVICE = re.compile("(CUDA|HIP) error|illegal memory access|AcceleratorError")
WARM_SECONDS = 0.7


class Verdict(Exception):
    """Ends a request with an answer and its reason."""


def sdpa_signature(
    q, k, v, attn_mask=None, dropout_p=0.0, is_causal=False, *, scale=None, enable_gqa=False
):  # type: ignore[no-untyped-def]
    """That of PyTorch's own function, which Python cannot inspect."""


def find_parameters(function: Function) -> list[inspect.Parameter]:
    """Those after q, k and v."""
    owner = getattr(function, "__self__", None)
    skipped = 3
    if isinstance(owner, type) and hasattr(owner, "setup_context"):  # an autograd function's apply
        function = owner.forward  # type: ignore[attr-defined]
        skipped += next(iter(inspect.signature(function).parameters)) == "ctx"
    elif hasattr(function, "forward"):
        function = function.forward
    elif inspect.isbuiltin(function) and function.__name__ == "scaled_dot_product_attention":
        function = sdpa_signature
    parameters = list(inspect.signature(function).parameters.values())
    named = [one for one in parameters if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]
    if len(named) < skipped:
        raise Verdict(ERROR, "its signature must start with q, k and v; wrap it in one that does")
    return named[skipped:]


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


class Kernel:
    """A function, and what its signature says that it takes."""

    def __init__(self, function: Function, kind: Arrays, signature: Function | None = None) -> None:
        self.function, self.kind = function, kind
        self.parameters = find_parameters(signature or function)
        names = {one.name for one in self.parameters}
        self.names = {key: name for key in NAMES for name in NAMES[key] if name in names}
        self.is_flash = {"causal", "softmax_scale"} <= names
        self.top_left = True if "is_causal" in names else False if self.is_flash else None
        for one in self.parameters:
            if one.default is one.empty and one.name not in self.names.values():
                raise Verdict(ERROR, f"its parameter {one.name} is unknown, and has no default")

    def describe(self) -> str:
        axes = "(B, S, H, D)" if self.is_flash else "(B, H, S, D)"
        return f"called with {', '.join([axes, *self.names.values()])}"

    def turn(self, tensor: Any) -> Any:
        """Between the command's order of axes and the kernel's."""
        return tensor.swapaxes(-3, -2) if self.is_flash else tensor

    def call(self, q: Any, k: Any, v: Any, options: Record) -> Any:
        usual = {"causal": False, "scale": q.shape[-1] ** -0.5, "window": (-1, -1)}
        usual |= {"softcap": 0.0, "dropout": 0.0, "grouped": False}
        keys = {name: key for key, name in self.names.items()}
        ordered, named = [], {}
        for one in self.parameters:
            key = keys.get(one.name, "")
            by_place = one.kind is one.POSITIONAL_ONLY or hasattr(
                getattr(self.function, "__self__", None), "setup_context"
            )
            needed = one.default is one.empty or key == "causal"
            value = options.get(key, usual.get(key) if needed else one.default)
            if by_place:
                ordered.append(value)
            elif needed or key in options:
                named[one.name] = value
        result = self.function(q, k, v, *ordered, **named)
        return result[0] if isinstance(result, (tuple, list)) else result

    def find_alignment(self, q: Any, k: Any, v: Any) -> bool:
        """`causal` alone does not say. Top-left, the first query sees just the first key."""
        only_first = v * 0
        only_first[:, :, 0] = 1
        out = self.kind.to_floats(self.call(q * 0, k * 0, only_first, {"causal": True}))
        return bool(out[0, 0, 0, 0] > 0.75)

    def choose_options(self, request: Record, tensors: Record) -> Record:
        q, k, v = (tensors[name] for name in "qkv")
        options = {name: tensors[name] for name in NAMES if name in tensors}
        options |= {name: request[name] for name in ("scale", "softcap") if request.get(name)}
        if request["window"] != [-1, -1]:
            options["window"] = tuple(request["window"])
        offset, lead = request["offset"], k.shape[2] - q.shape[2]
        if request["causal"] and (offset < k.shape[2] - 1 or lead == 0 and "causal" in self.names):
            options["causal"] = True
        if missing := [key for key in options if key not in self.names]:
            raise Verdict(NEVER, f"its signature has no {NAMES[missing[0]][0]}")
        if "mask" in options:
            if "causal" in options:
                raise Verdict(NEVER, "SDPA's convention has no mask beside is_causal")
            if str(options["mask"].dtype) not in (str(q.dtype), "bool", "torch.bool"):
                raise Verdict(DECLINED, "an additive mask must have the type of q")
            options["mask"] = options["mask"][(None,) * (4 - options["mask"].ndim)]
        if options.keys() & {"causal", "window", "alibi_slopes"}:
            if self.top_left is None and lead and "causal" in options:
                self.top_left = self.find_alignment(q, k, v)
            if offset != (0 if self.top_left else lead):
                raise Verdict(
                    DECLINED,
                    f"its queries are aligned {'top-left' if self.top_left else 'bottom-right'}",
                )
        return options | ({"grouped": True} if q.shape[1] != k.shape[1] else {})

    def bind(self, request: Record, tensors: Record) -> Callable[[], list[Any]]:
        """Gives the call, whose results are out and any gradients."""
        options = self.choose_options(request, tensors)
        q, k, v = (self.turn(tensors[name]) for name in "qkv")
        guard, dense = request["guard"], self.kind.dense
        if guard == SHORT_V:
            v = dense(self.turn(tensors["v"][:, :, : tensors["v"].shape[2] // 2]))
        elif guard == NARROW_K:
            k = dense(k[..., : k.shape[3] // 2])
        elif guard == FEWER_SEQUENCES:
            k, v = k[:2], v[:2]
        elif guard == THREE_AXES:
            q, k, v = q[0], k[0], v[0]
        if "dout" not in tensors:
            return lambda: [self.call(q, k, v, options)]
        if not isinstance(self.kind, Tensors):
            raise Verdict(NEVER, "it has no gradients")
        inputs = [tensor.detach().requires_grad_() for tensor in (q, k, v)]
        dout, torch = self.turn(tensors["dout"]), self.kind.torch

        def both_ways() -> list[Any]:
            out = self.call(inputs[0], inputs[1], inputs[2], options)
            if not getattr(out, "requires_grad", False):
                raise Verdict(NEVER, "it has no gradients")
            found = torch.autograd.grad(out, inputs, dout.to(out.dtype), allow_unused=True)
            return [out, *(x * 0 if one is None else one for one, x in zip(found, inputs))]  # noqa: B905

        return both_ways


class Server:
    def __init__(
        self, reader: IO[bytes], writer: IO[bytes], function: Function | None = None
    ) -> None:
        self.reader, self.writer, self.function = reader, writer, function
        self.request: Record = {}
        self.raw: dict[str, bytearray] = {}
        self.calls: dict[int, tuple[Callable[[], Any], Arrays, int]] = {}

    def load(self, request: Record) -> Record:
        path, _, name = request["load"].rpartition(":")
        if path:
            self.function = import_function(Path(path), name)
        wanted = request["tensors"]
        uses_torch = not self.function or "torch" in sys.modules
        if not path and self.function:  # the caller's process may hold PyTorch for other reasons
            names = getattr(self.function, "__globals__", {"": sys.modules.get("torch")}).values()
            uses_torch &= any(getattr(one, "__name__", "").startswith("torch") for one in names)
        self.kind = Tensors(wanted) if wanted != "numpy" and (wanted or uses_torch) else Arrays()
        reply = {"device": self.kind.name, "on_gpu": self.kind.on_gpu}
        if self.function:
            self.kernel = Kernel(self.function, self.kind)
            reply |= {"convention": self.kernel.describe(), "bshd": self.kernel.is_flash}
        return reply | {"name": name if path else getattr(self.function, "__name__", "kernel")}

    def make_tensors(self, kind: Arrays) -> tuple[Record, Record]:
        described = self.request["tensors"]
        if len({described[name]["dtype"] for name in "qkv"}) > 1:
            raise Verdict(NEVER, "Python is given q, k and v in one type")
        made = {name: kind.make(self.raw[name], about) for name, about in described.items()}
        return {name: made[name][0] for name in made}, {name: made[name][1] for name in made}

    def run(self, request: Record) -> tuple[Record, list[Any]]:
        self.request, self.calls = request, {}
        self.raw = {
            name: bytearray(self.reader.read(about["bytes"]))
            for name, about in request["tensors"].items()
        }
        if request["run"] != THE_KERNEL:
            return {}, []
        storages, tensors = self.make_tensors(self.kind)
        q, v = tensors["q"], tensors["v"]
        shapes = {"out": (*q.shape[:3], v.shape[3])} | {f"d{x}": tensors[x].shape for x in "qkv"}
        results = self.kernel.bind(request, tensors)()
        self.kind.wait()
        for name, storage in storages.items():
            if self.kind.to_bytes(storage) != self.raw[name]:
                raise Verdict(BROKEN_PROMISE, f"the kernel changed its input {name}")
        if request["guard"] in (NARROW_K, FEWER_SEQUENCES):
            raise Verdict(BROKEN_PROMISE, "the kernel gave a result for shapes that disagree")
        floats = []
        for result, (name, shape) in zip(results, shapes.items()):  # noqa: B905
            wanted = tuple(self.kernel.turn(self.kind.numpy.broadcast_to(0, shape)).shape)
            wanted = wanted[request["guard"] == THREE_AXES :]
            if tuple(getattr(result, "shape", ())) != wanted:
                found = tuple(result.shape) if hasattr(result, "shape") else type(result).__name__
                raise Verdict(
                    BROKEN_PROMISE, f"{name} is {found}, but must have the shape {wanted}"
                )
            floats.append(self.kind.to_floats(self.kernel.turn(result)))
        return {"results": list(shapes)[: len(floats)], "wide": results[0].dtype != q.dtype}, floats

    def prepare_timing(self, who: int) -> tuple[Callable[[], Any], Arrays, int]:
        kind = self.kind
        if who == SDPA:
            kind = kind if isinstance(kind, Tensors) else Tensors("cpu")
            kernel = Kernel(
                kind.torch.nn.functional.scaled_dot_product_attention, kind, sdpa_signature
            )
        elif who == MATERIALISED:
            kernel = Kernel(kind.materialise, kind)
        else:
            kernel = self.kernel
        call = kernel.bind(self.request, self.make_tensors(kind)[1])
        call()
        until = time.perf_counter() + WARM_SECONDS * (kind.on_gpu and not self.calls)
        while time.perf_counter() < until:
            call()
            kind.wait()
        extra = kind.measure_memory(call)
        return call, kind, 0 if extra is None else extra + sum(map(len, self.raw.values()))

    def time(self, request: Record) -> Record:
        if request["time"] not in self.calls:
            self.calls[request["time"]] = self.prepare_timing(request["time"])
        call, kind, peak_bytes = self.calls[request["time"]]
        kind.wait()
        start = time.perf_counter()
        for _ in range(request["calls"]):
            call()
        kind.wait()
        return {"seconds": time.perf_counter() - start, "peak_bytes": peak_bytes}

    def interpret(self, error: Exception, request: Record) -> Record:
        """Whether an exception declines the case, and what to say of it."""
        words = f"{type(error).__name__}: {error}".strip(": ")
        frames = [
            one
            for one in traceback.extract_tb(error.__traceback__)
            if one.filename not in ("attnkit", globals().get("__file__")) and one.line
        ]
        place = f" ({Path(frames[-1].filename).name}:{frames[-1].lineno})" if frames else ""
        message = words.splitlines()[0][:300] + place
        if isinstance(error, MemoryError):
            return {"answer": DECLINED, "message": "out of memory"}
        if LOST_DEVICE.search(words):
            return {"answer": ERROR, "message": message, "leaving": True}
        if "load" in request:
            return {"answer": ERROR, "message": f"{message}, in {sys.executable}"}
        sizes = {name: about["sizes"] for name, about in self.request["tensors"].items()}
        if "dout" in sizes and NO_GRADIENTS.search(words):
            return {"answer": NEVER, "message": "it has no gradients"}
        # No signature promises other shapes than equal ones, so any exception refuses those.
        is_unusual = self.request["guard"] or not sizes["q"] == sizes["k"] == sizes["v"]
        declines = isinstance(error, (ValueError, AssertionError, NotImplementedError))
        if declines or is_unusual or REFUSAL.search(words):
            return {"answer": DECLINED, "message": f"declined: {message}"}
        return {"answer": ERROR, "message": f"the kernel raised {message}"}

    def serve(self) -> None:
        while request := json.loads(
            self.reader.read(int.from_bytes(self.reader.read(8), "little")) or "{}"
        ):
            results: list[Any] = []
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")  # SDPA warns at length before it declines
                    if "run" in request:
                        reply, results = self.run(request)
                    else:
                        reply = self.load(request) if "load" in request else self.time(request)
            except Verdict as verdict:
                reply = {"answer": verdict.args[0], "message": verdict.args[1]}
            except Exception as error:
                reply = self.interpret(error, request)
            sys.stdout.flush()
            encoded = json.dumps(reply).encode()
            self.writer.write(len(encoded).to_bytes(8, "little") + encoded)
            self.writer.writelines(result.data for result in results)
            self.writer.flush()
            if reply.get("leaving"):
                return


def import_function(path: Path, name: str) -> Any:
    """Imports a file as its package would, and as a script finds its neighbours."""
    if not path.is_file():
        raise Verdict(ERROR, f"there is no file {path}")
    path = path.resolve()
    parts, root = [path.stem], path.parent
    while (root / "__init__.py").is_file():
        parts, root = [root.name, *parts], root.parent
    sys.path[:0] = [str(root if len(parts) > 1 else path.parent)]
    sys.argv = [str(path)]
    spec = importlib.util.spec_from_file_location(".".join(parts), path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    function = functools.reduce(
        lambda owner, part: getattr(owner, part, None), name.split("."), module
    )  # type: ignore[arg-type]
    if not callable(function):
        known = [key for key, value in vars(module).items() if inspect.isfunction(value)]
        raise Verdict(ERROR, f"it has no function {name}; it has {', '.join(known[:20]) or 'none'}")
    return function


def follow_parent(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


def main(reader: IO[bytes], writer: IO[bytes]) -> None:
    """A kernel that hangs must end with the command, even while it holds the interpreter."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(1, signal.SIGKILL)  # PR_SET_PDEATHSIG
    threading.Thread(target=follow_parent, args=(os.getppid(),), daemon=True).start()
    Server(reader, writer).serve()
