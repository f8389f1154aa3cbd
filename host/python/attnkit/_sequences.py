"""Lengths and page numbers. Kernels check them, but those on the host can be refused unrun."""

import numpy as np

from attnkit._call import Input
from attnkit._dtypes import Array
from attnkit._tensor import Tensor
from attnkit.errors import InvalidError


def on_host(value: Input | None) -> Array | None:
    return None if value is None or isinstance(value, Tensor) else np.asarray(value)


def find_longest(name: str, cu_seqlens: Input | None, token_count: int) -> int:
    """The longest packed sequence, or a bound on it when the starts are on the device."""
    starts = on_host(cu_seqlens)
    if starts is None:
        return token_count
    if starts.ndim != 1 or not starts.size:
        raise InvalidError(f"{name} has shape {starts.shape}; it must be (B + 1)")
    lengths = np.diff(starts.astype(np.int64))
    if starts[0] != 0 or starts[-1] > token_count or (lengths < 0).any():
        raise InvalidError(
            f"{name} is {starts}; it must go from 0 to at most the token count, {token_count}, "
            "and never fall"
        )
    return int(lengths.max(initial=0))


def check_at_most(name: str, values: Array | None, most: int) -> None:
    """Negative values mark idle slots, so there is no least."""
    if values is not None and (outside := values[values > most]).size:
        raise InvalidError(f"{name} holds {outside[0]}; it must be at most {most}")


def check_pages(page_table: Input | None, pool: Tensor, first: Array, end: Array) -> None:
    """Checks the pages of each sequence's keys from `first` to before `end`.

    A sequence whose pages are all negative is an idle slot.
    """
    table, firsts, ends = on_host(page_table), first.reshape(-1, 1), end.reshape(-1, 1)
    if table is None or table.ndim != 2 or len(ends) not in (1, len(table)):
        return  # the library names a wrong shape
    page_count, _, page_size, _ = pool.shape
    starts = np.arange(table.shape[1]) * page_size
    is_active = (table >= 0).any(axis=1, keepdims=True) & (firsts < ends)
    used = table[is_active & (starts < ends) & (starts + page_size > firsts)]
    if (outside := used[(used < 0) | (used >= page_count)]).size:
        raise InvalidError(f"page_table holds {outside[0]}; it must be from 0 to {page_count - 1}")
