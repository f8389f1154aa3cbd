"""Lengths and page numbers. A device can only clamp bad ones, so those on the host are checked."""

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
    if starts[0] != 0 or starts[-1] != token_count or (lengths < 0).any():
        raise InvalidError(
            f"{name} is {starts}; it must go from 0 to the token count, {token_count}, "
            "and never fall"
        )
    return int(lengths.max(initial=0))


def check_range(name: str, values: Array | None, least: int, most: int) -> None:
    if values is not None and (outside := values[(values < least) | (values > most)]).size:
        raise InvalidError(f"{name} holds {outside[0]}; it must be from {least} to {most}")


def check_pages(page_table: Input | None, pool: Tensor, first: Input, end: Input) -> None:
    """Checks the pages of each sequence's keys from `first` to before `end`. No other is read."""
    table, firsts, ends = on_host(page_table), on_host(first), on_host(end)
    if table is None or firsts is None or ends is None:
        return
    firsts, ends = firsts.reshape(-1, 1), ends.reshape(-1, 1)
    if table.ndim != 2 or len(ends) not in (1, len(table)):
        return  # the library names the wrong shape
    page_count, _, page_size, _ = pool.shape
    starts = np.arange(table.shape[1]) * page_size
    is_used = np.broadcast_to((starts < ends) & (starts + page_size > firsts), table.shape)
    check_range("page_table", table[is_used], 0, page_count - 1)
