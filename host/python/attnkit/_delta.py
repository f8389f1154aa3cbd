"""The gated delta rule."""

from dataclasses import dataclass, replace
from typing import Generic, Literal

from attnkit import _abi
from attnkit._call import Call, Data, Input, describe, require_rank, round_length
from attnkit._device import Device
from attnkit._dtypes import F32, I32
from attnkit._sequences import find_longest, on_host
from attnkit._tensor import Tensor, zeros
from attnkit.errors import InvalidError

_AXES = {"bhsd": "B, H, T, D", "bshd": "B, T, H, D", "thd": "T, H, D"}


@dataclass(frozen=True)
class DeltaRuleResult(Generic[Data]):
    out: Data
    state: Data  # f32 (B, H, Dk, Dv), after the last token
    history: Data | None  # f32 (N * B, H, Dk, Dv): entry n * B + b lacks the last n tokens


def _refuse_growth(g: Input) -> None:
    gates = on_host(g)
    if gates is not None and (gates > 0).any():
        raise InvalidError(
            f"g reaches {gates[gates > 0].max()}; it must be at most 0, since it is the gate's "
            "logarithm and not exp(g)"
        )


def _as_the_library_takes(name: str, tensor: Tensor, layout: str) -> Tensor:
    if name in ("g", "beta") and tensor.ndim == _AXES[layout].count(","):
        tensor = replace(tensor, shape=(*tensor.shape, 1), strides=(*tensor.strides, 1))
    require_rank(name, tensor, _AXES[layout])
    return tensor.transpose(0, 2, 1, 3) if layout == "bshd" else tensor


def delta_rule(
    q: Data,
    k: Input,
    v: Input,
    g: Input,
    beta: Input | None = None,
    *,
    state: Input | None = None,
    scale: float | None = None,
    normalize: bool = False,
    tiled_heads: bool = False,
    transposed_state: bool = False,
    layout: Literal["bhsd", "bshd", "thd"] = "bhsd",
    cu_seqlens: Input | None = None,
    history: int = 0,
    in_place: bool = False,
    device: Device | None = None,
    variant: str | None = None,
) -> DeltaRuleResult[Data]:
    """The gated delta rule, forward only. Give a result's `state` to go on.

    `g` and `beta` have the axes of `v` but the last, or `g` has a gate for each channel of `k`.
    `history` keeps that many of the last states, and is 0 where a sequence is too short for one.
    With `in_place`, `state` is a Tensor that is overwritten.
    """
    if layout not in _AXES:
        raise InvalidError(f"layout is {layout!r}; it must be one of {', '.join(_AXES)}")
    if (layout == "thd") != (cu_seqlens is not None):
        raise InvalidError('cu_seqlens and layout="thd" must be given together')
    if history < 0:
        raise InvalidError(f"history is {history}; it must not be negative")
    if in_place and not isinstance(state, Tensor):
        raise TypeError("with in_place, state must be an attnkit.Tensor")
    _refuse_growth(g)
    call = Call(device, variant, q, k, v, g, beta, state, cu_seqlens)
    given = {"q": call.take("q", q), "k": call.take("k", k), "v": call.take("v", v)}
    given["g"] = call.take("g", g, F32)
    given |= {} if beta is None else {"beta": call.take("beta", beta, F32)}
    given["out"] = call.output(given["v"].shape, given["q"]._type)
    rows = {name: _as_the_library_takes(name, tensor, layout) for name, tensor in given.items()}

    keys: tuple[int, ...] = rows["q"].shape
    values: tuple[int, ...] = rows["v"].shape
    batch, length = keys[0], keys[0 if layout == "thd" else 2]
    starts = call.take_optional("cu_seqlens", cu_seqlens, I32)
    if starts is not None:
        require_rank("cu_seqlens", starts, "B + 1")
        find_longest("cu_seqlens", cu_seqlens, length)
        batch = max(starts.shape[0] - 1, 0)
    sides: tuple[int, ...] = (keys[-1], values[-1])
    head: tuple[int, ...] = (values[1], *(sides[::-1] if transposed_state else sides))
    first = call.take_optional("state", state, F32)
    final = first if first is not None and in_place else call.output((batch, *head), F32)
    past = zeros((history * batch, *head), device=call.device) if history else None
    flags = {
        _abi.AK_DELTA_RULE_BETA: beta is not None,
        _abi.AK_DELTA_RULE_CHANNEL_GATES: rows["g"].shape[-1] != 1,
        _abi.AK_DELTA_RULE_NORMALIZE: normalize,
        _abi.AK_DELTA_RULE_TILED_HEADS: tiled_heads,
        _abi.AK_DELTA_RULE_TRANSPOSED_STATE: transposed_state,
        _abi.AK_DELTA_RULE_PACKED: starts is not None,
        _abi.AK_DELTA_RULE_SCALE_SET: scale is not None,
    }
    desc = _abi.ak_delta_rule_desc(
        flags=sum(flag for flag, is_set in flags.items() if is_set),
        dtype=rows["q"]._type.code,
        head_count=values[1],
        key_head_count=keys[1],
        head_size=keys[-1],
        value_head_size=values[-1],
        max_batch=round_length(batch),
        max_length=round_length(length),
        scale=scale or 0.0,
    )
    tensors = describe(**rows, state=first, final_state=final, history=past, cu_seqlens=starts)
    call.run("delta_rule", desc, _abi.ak_delta_rule_args(**tensors))
    return DeltaRuleResult(call.give(given["out"]), call.give(final), call.give_optional(past))
