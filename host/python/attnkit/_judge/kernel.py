"""Finds a function, and calls it as its signature asks."""

from __future__ import annotations

import functools
import importlib.util
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from . import (
    DECLINED,
    ERROR,
    FEWER_SEQUENCES,
    NARROW_K,
    NEVER,
    SHORT_V,
    THREE_AXES,
    Function,
    Record,
    Verdict,
)
from .tensors import Arrays, Tensors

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
SDPA_BACKENDS = {
    "math": "MATH",
    "flash": "FLASH_ATTENTION",
    "efficient": "EFFICIENT_ATTENTION",
    "cudnn": "CUDNN_ATTENTION",
}


def sdpa_signature(
    q: Any,
    k: Any,
    v: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: Any = None,
    enable_gqa: bool = False,
) -> None:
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

    def turn(self, tensor: Any, _name: str = "") -> Any:
        """Between the command's order of axes and the kernel's."""
        return tensor.swapaxes(-3, -2) if self.is_flash else tensor

    def shapes(self, tensors: Record) -> Record:
        out = (*tensors["q"].shape[:3], tensors["v"].shape[3])
        return {"out": out} | {f"d{name}": tensors[name].shape for name in "qkv"}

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


def find_sdpa_backend(name: str) -> Function:
    """PyTorch's attention, held to one backend."""
    if name not in SDPA_BACKENDS:
        raise Verdict(ERROR, f"it has no backend {name}; it has {', '.join(SDPA_BACKENDS)}")
    choice = importlib.import_module("torch.nn.attention")
    sdpa = importlib.import_module("torch.nn.functional").scaled_dot_product_attention

    @functools.wraps(sdpa_signature)
    def call(*inputs: Any, **options: Any) -> Any:
        with choice.sdpa_kernel(getattr(choice.SDPBackend, SDPA_BACKENDS[name])):
            return sdpa(*inputs, **options)

    return call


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
    function: Any = module
    for part in name.split("."):
        function = getattr(function, part, None)
    if not callable(function):
        known = [key for key, value in vars(module).items() if inspect.isfunction(value)]
        raise Verdict(ERROR, f"it has no function {name}; it has {', '.join(known[:20]) or 'none'}")
    return function
