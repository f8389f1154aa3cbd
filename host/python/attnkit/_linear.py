"""Causal linear attention, forward and backward."""

from dataclasses import dataclass
from typing import Any, Generic

from attnkit import _abi
from attnkit._call import Call, Data, Input, describe, require_rank, round_length
from attnkit._device import Device
from attnkit._dtypes import F32
from attnkit._tensor import Tensor


@dataclass(frozen=True)
class LinearAttentionResult(Generic[Data]):
    out: Data
    state: Data  # f32 (B, H, Dk, Dv), after the last token
    norm: Data  # f32 (B, H, Dk)


@dataclass(frozen=True)
class LinearAttentionGradients(Generic[Data]):
    dq: Data
    dk: Data
    dv: Data
    dstate: Data  # the `dfinal_state` of the tokens before these
    dnorm: Data


def _take_inputs(
    call: Call[Any], rows: dict[str, Input], states: dict[str, Input | None]
) -> dict[str, Tensor]:
    tensors = {name: call.take(name, value) for name, value in rows.items()}
    for name, tensor in tensors.items():
        require_rank(name, tensor, "B, H, S, D")
    given = {name: value for name, value in states.items() if value is not None}
    return tensors | {name: call.take(name, value, F32) for name, value in given.items()}


def _make_states(call: Call[Any], tensors: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
    batch, heads, _, head_size = tensors["q"].shape
    state = call.output((batch, heads, head_size, tensors["v"].shape[-1]), F32)
    return state, call.output((batch, heads, head_size), F32)


def _run(call: Call[Any], tensors: dict[str, Tensor], shift: float) -> None:
    batch, heads, length, head_size = tensors["q"].shape
    desc = _abi.ak_linear_attention_desc(
        flags=_abi.AK_LINEAR_ATTENTION_GRADIENTS if "dout" in tensors else 0,
        dtype=tensors["q"]._type.code,
        head_count=heads,
        head_size=head_size,
        value_head_size=tensors["v"].shape[-1],
        max_batch=round_length(batch),
        max_length=round_length(length),
        shift=shift,
    )
    call.run("linear_attention", desc, _abi.ak_linear_attention_args(**describe(**tensors)))


def linear_attention(
    q: Data,
    k: Input,
    v: Input,
    *,
    state: Input | None = None,
    norm: Input | None = None,
    shift: float = 0.0,
    device: Device | None = None,
    variant: str | None = None,
) -> LinearAttentionResult[Data]:
    """Causal linear attention on (B, H, S, D). Give a result's `state` and `norm` to go on."""
    call = Call(device, variant, q, k, v, state, norm)
    tensors = _take_inputs(call, {"q": q, "k": k, "v": v}, {"state": state, "norm": norm})
    out = call.output(tensors["v"].shape, tensors["q"]._type)
    final_state, final_norm = _make_states(call, tensors)
    _run(call, tensors | {"out": out, "final_state": final_state, "final_norm": final_norm}, shift)
    return LinearAttentionResult(call.give(out), call.give(final_state), call.give(final_norm))


def linear_attention_backward(
    dout: Data,
    q: Input,
    k: Input,
    v: Input,
    *,
    state: Input | None = None,
    norm: Input | None = None,
    dfinal_state: Input | None = None,
    dfinal_norm: Input | None = None,
    shift: float = 0.0,
    device: Device | None = None,
    variant: str | None = None,
) -> LinearAttentionGradients[Data]:
    """The gradients, given the output's and, if tokens follow, those of the final state."""
    states = dict(state=state, norm=norm, dfinal_state=dfinal_state, dfinal_norm=dfinal_norm)
    call = Call(device, variant, dout, q, k, v, *states.values())
    tensors = _take_inputs(call, {"q": q, "k": k, "v": v, "dout": dout}, states)
    found = {f"d{name}": call.output(tensors[name].shape, tensors[name]._type) for name in "qkv"}
    found["dstate"], found["dnorm"] = _make_states(call, tensors)
    _run(call, tensors | found, shift)
    return LinearAttentionGradients(**{name: call.give(tensor) for name, tensor in found.items()})
