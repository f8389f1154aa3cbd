"""Appending to a KV cache on the device."""

from typing import Literal

from attnkit import _abi
from attnkit._call import Call, Input, describe, require_rank
from attnkit._dtypes import I32
from attnkit._sequences import check_at_most, check_pages, on_host
from attnkit._tensor import Tensor
from attnkit.errors import InvalidError

_AXES = {"bhsd": ("B, H, S, D", (0, 1, 2, 3)), "bshd": ("B, S, H, D", (0, 2, 1, 3))}


def kv_append(
    k_cache: Tensor,
    v_cache: Tensor | None,
    k: Input,
    v: Input | None,
    *,
    position: int = 0,
    positions: Input | None = None,
    page_table: Input | None = None,
    layout: Literal["bhsd", "bshd"] = "bhsd",
    variant: str | None = None,
) -> None:
    """Writes k and v (B, Hkv, T, D) into the caches, rounded or quantised to their types.

    Token t of sequence b goes to `positions[b] + position + t`. With `page_table` the caches are
    pools of pages, as in `attention`. `v_cache` and `v` may both be None. A sequence is skipped
    when all its tokens' positions are negative, or all its pages.
    """
    if layout not in _AXES:
        raise InvalidError(f"layout is {layout!r}; it must be one of {', '.join(_AXES)}")
    axes, order = _AXES[layout]
    call = Call(None, variant, k_cache)
    given = {
        "k_cache": call.resident("k_cache", k_cache),
        "v_cache": None if v_cache is None else call.resident("v_cache", v_cache),
        "k": call.take("k", k),
        "v": call.take_optional("v", v),
    }
    rows = {}
    for name, tensor in given.items():
        if tensor is not None:
            require_rank(name, tensor, axes)
            rows[name] = tensor.transpose(*order)
    table = call.take_optional("page_table", page_table, I32)
    starts = call.take_optional("positions", positions, I32)
    args = _abi.ak_kv_append_args(
        position=position, **describe(positions=starts, page_table=table, **rows)
    )

    # The device would store the other tokens before it reported these.
    cache, token_count = rows["k_cache"], rows["k"].shape[2]
    capacity = cache.shape[2] * (table.shape[-1] if table is not None and table.ndim else 1)
    check_at_most("positions", on_host(positions), capacity - token_count - position)
    if (first := on_host(0 if positions is None else positions)) is not None:
        first = first.astype("int64") + position  # the caller's type may be too narrow for the sum
        check_pages(page_table, cache, first, first + token_count)

    desc = _abi.ak_kv_append_desc(
        dtype=rows["k"]._type.code,
        k_dtype=cache._type.code,
        v_dtype=v_cache and v_cache._type.code,
    )
    call.run("kv_append", desc, args)
