"""Cross-entropy and sampling, from logits or from hidden states and an output layer."""

import secrets
from dataclasses import dataclass
from typing import Any, Generic

from attnkit import _abi
from attnkit._call import Call, Data, Input, describe, require_rank, round_length
from attnkit._device import Device
from attnkit._dtypes import F32, I32
from attnkit._tensor import Tensor
from attnkit.errors import OutOfRangeError


@dataclass(frozen=True)
class CrossEntropyResult(Generic[Data]):
    loss: float  # the mean over the rows that count; 0 when none does
    counted_rows: int
    row_losses: Data  # f32 (N); 0 for an ignored row
    dx: Data | None  # of the logits, or of the hidden states
    dweight: Data | None


def _take_source(call: Call[Any], x: Input, weight: Input | None) -> dict[str, Tensor]:
    """The tensors that the logits come from, that of the rows first."""
    if weight is None:
        given = {"logits": (x, "N, V")}
    else:
        given = {"hidden": (x, "N, D"), "weight": (weight, "V, D")}
    source = {}
    for name, (value, axes) in given.items():
        source[name] = call.take(name, value)
        require_rank(name, source[name], axes)
    return source


def _make_desc(source: dict[str, Tensor], **fields: int | None) -> _abi.ak_logits_desc:
    rows, weight = next(iter(source.values())), source.get("weight")
    return _abi.ak_logits_desc(
        dtype=rows._type.code,
        vocabulary_size=weight.shape[0] if weight else rows.shape[1],
        hidden_size=weight and rows.shape[1],
        max_rows=round_length(rows.shape[0]),
        **fields,
    )


def cross_entropy(
    x: Data,
    targets: Input,
    *,
    weight: Input | None = None,
    gradients: bool = False,
    gradient_scale: float = 1.0,
    chunk_rows: int | None = None,
    device: Device | None = None,
    variant: str | None = None,
) -> CrossEntropyResult[Data]:
    """The loss of logits x (N, V), or of x (N, D) times `weight` (V, D) transposed.

    With `weight`, only a chunk of the logits exists at a time. A target of -100 is ignored.
    `gradient_scale` multiplies the gradients before they are rounded to their type.
    """
    call = Call(device, variant, x, targets, weight)
    source = _take_source(call, x, weight)
    taken_targets = call.take("targets", targets, I32)
    loss, report = call.output((1,), F32), call.output((2,), I32)
    row_losses = call.output(next(iter(source.values())).shape[:1], F32)
    found = {
        f"d{name}": call.output(of.shape, of._type) for name, of in source.items() if gradients
    }
    desc = _make_desc(source, flags=gradients * _abi.AK_LOGITS_GRADIENTS, chunk_rows=chunk_rows)
    args = _abi.ak_cross_entropy_args(
        flags=_abi.AK_CROSS_ENTROPY_SCALE_SET,
        gradient_scale=gradient_scale,
        **describe(targets=taken_targets, loss=loss, row_losses=row_losses, report=report),
        **describe(**source, **found),
    )
    try:
        call.run("cross_entropy", desc, args)
    except OutOfRangeError:
        bad_row = int(report.numpy()[1])
        raise OutOfRangeError(
            f"targets[{bad_row}] is {taken_targets[bad_row].numpy()}; it must be from 0 to "
            f"{desc.vocabulary_size - 1}, or {_abi.AK_IGNORED_TARGET} to be ignored"
        ) from None
    return CrossEntropyResult(
        loss=float(loss.numpy()[0]),
        counted_rows=int(report.numpy()[0]),
        row_losses=call.give(row_losses),
        dx=call.give_optional(found.get("dlogits") or found.get("dhidden")),
        dweight=call.give_optional(found.get("dweight")),
    )


def sample(
    x: Data,
    *,
    weight: Input | None = None,
    temperature: float = 1.0,
    seed: int | None = None,
    row_offset: int = 0,
    chunk_rows: int | None = None,
    device: Device | None = None,
    variant: str | None = None,
) -> Data:
    """Draws an i32 token for each row, from logits given as in `cross_entropy`.

    Each call draws afresh. With a `seed`, row i's draw depends only on it and on `row_offset` + i.
    Temperature 0 takes the first maximum. A row with NaN, or only -inf, raises OutOfRangeError.
    """
    call = Call(device, variant, x, weight)
    source = _take_source(call, x, weight)
    tokens = call.output(next(iter(source.values())).shape[:1], I32)
    args = _abi.ak_sample_args(
        flags=_abi.AK_SAMPLE_TEMPERATURE_SET,
        temperature=temperature,
        seed=secrets.randbits(64) if seed is None else seed,
        row_offset=row_offset,
        **describe(tokens=tokens, **source),
    )
    call.run("sample", _make_desc(source, chunk_rows=chunk_rows), args)
    return call.give(tokens)
