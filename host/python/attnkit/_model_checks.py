"""Refuses a model of transformers that asks for attnkit and would never call it.

transformers accepts a registered name for any model and has no hook for this, so three methods of
PreTrainedModel are wrapped. They do nothing more for a model that does not name attnkit.
"""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from transformers import AttentionInterface, PreTrainedModel

from attnkit.errors import UnsupportedError

NAME = "attnkit"


def _refuse(name: str, *_arguments: object, **_keywords: object) -> NoReturn:
    raise UnsupportedError(
        f"{name} does not attend through transformers' AttentionInterface, so attnkit cannot "
        "stand in for its attention"
    )


def _reaches_interface(member: object, seen: set[object]) -> bool:
    """Whether a function names an AttentionInterface, or a function that does."""
    function = inspect.unwrap(member) if inspect.isfunction(member) else None
    if not inspect.isfunction(function) or function in seen:
        return isinstance(member, AttentionInterface)
    seen.add(function)
    named = (function.__globals__.get(name) for name in function.__code__.co_names)
    return any(_reaches_interface(one, seen) for one in named)


def _uses_interface(layer_class: type) -> bool:
    own = (base for base in layer_class.__mro__ if base not in PreTrainedModel.__mro__)
    seen: set[object] = set()
    return any(_reaches_interface(member, seen) for base in own for member in vars(base).values())


def _read_choice(layer: torch.nn.Module, default: str | None) -> str | None:
    return getattr(getattr(layer, "config", None), "_attn_implementation", default)


def _calls_attnkit(model: torch.nn.Module) -> bool:
    layer_classes = {type(one) for one in model.modules() if _read_choice(one, NAME) == NAME}
    return any(map(_uses_interface, layer_classes))


def _is_a_part(model: torch.nn.Module) -> bool:
    """Whether another model is building this one, say as its convolutional backbone."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        builder = frame.f_locals.get("self") if frame.f_code.co_name == "__init__" else None
        if isinstance(builder, PreTrainedModel) and builder is not model:
            return True
    return False


def _after_choosing(model: torch.nn.Module, *_arguments: object, **_keywords: object) -> None:
    # Some models pick a layer's class from a table of their own, and would end in a KeyError.
    if _read_choice(model, None) == NAME:
        for base in type(model).__mro__:
            for name, table in getattr(sys.modules.get(base.__module__), "__dict__", {}).items():
                if name.endswith("ATTENTION_CLASSES") and "eager" in table:
                    table.setdefault(NAME, functools.partial(_refuse, table["eager"].__name__))


def _after_building(model: torch.nn.Module) -> None:
    is_asked = any(_read_choice(layer, None) == NAME for layer in model.modules())
    if is_asked and not _calls_attnkit(model) and not _is_a_part(model):
        _refuse(type(model).__name__)


def _follow(method_name: str, check: Callable[..., None]) -> None:
    method = getattr(PreTrainedModel, method_name)

    @functools.wraps(method)
    def checked(*arguments: Any, **keywords: Any) -> None:
        method(*arguments, **keywords)
        check(*arguments, **keywords)

    setattr(PreTrainedModel, method_name, checked)


def _check_switches() -> None:
    switch = PreTrainedModel.set_attn_implementation

    @functools.wraps(switch)
    def checked(model: Any, attn_implementation: Any, *arguments: Any, **keywords: Any) -> None:
        is_by_part = isinstance(attn_implementation, dict)
        is_asked = NAME in (attn_implementation.values() if is_by_part else [attn_implementation])
        if is_asked and not any(map(_uses_interface, set(map(type, model.modules())))):
            _refuse(type(model).__name__)
        switch(model, attn_implementation, *arguments, **keywords)
        # transformers only warns when it leaves a model as it was.
        if is_asked and not _calls_attnkit(model):
            _refuse(type(model).__name__)

    setattr(PreTrainedModel, switch.__name__, checked)


def install_model_checks() -> None:
    _follow("__init__", _after_choosing)
    _follow("post_init", _after_building)
    _check_switches()
