"""A square-only tiled kernel in NumPy. `right` has no bug, and each name in BUGS has one."""

import functools
import os
import time
from typing import Any

import numpy as np

TILE = 64

# Each bug, and the kind of cause that must be named for it.
BUGS = {
    "no_scale": "scale",
    "scale_twice": "scale",
    "base_two": "scale",
    "no_causal": "causal",
    "always_causal": "causal",
    "sees_next": "alignment",
    "misses_itself": "alignment",
    "drops_last_tile": "last-tile",
    "drops_last_key": "last-tile",
    "unmasked_tile": "unmasked-tile",
    "stale_out": "rescale",
    "stale_sum": "rescale",
    "no_maximum": "maximum",
    "maximum_from_zero": "maximum",
    "f16_accumulator": "accumulator",
    "f16_scores": "precision",
    "heads_last": "layout",
    "halved": "factor",
    "drops_last_queries": "last-tile",
    "first_batch_only": None,
    "finite_causal_mask": None,
    "maximum_of_all_rows": None,
    "maximum_before_mask": None,
    "changes_q": None,
    "ignores_strides": None,
    "no_shape_check": None,
}


def attend(q: Any, k: Any, v: Any, is_causal: bool = False, *, bug: str = "") -> Any:
    if bug == "no_shape_check":
        k, v = (np.resize(x, q.shape) if q.shape[2] == k.shape[2] == 128 else x for x in (k, v))
    if q.ndim != 4 or not q.shape == k.shape == v.shape or q.shape[3] not in (64, 128):
        raise ValueError("q, k and v must be alike, with heads of 64 or 128")
    if bug == "changes_q":
        q *= 0.125
    if bug == "ignores_strides":
        q = np.lib.stride_tricks.as_strided(q, strides=np.empty(q.shape, q.dtype).strides)
    dtype, length = q.dtype, q.shape[2]
    q, k, v = (x.astype(np.float32) for x in (q, k, v))
    if bug == "first_batch_only":
        k = k[:1]
    if bug == "unmasked_tile":
        k, v = (np.pad(x, [(0, 0), (0, 0), (0, -length % TILE), (0, 0)]) for x in (k, v))
    scale = q.shape[3] ** {"no_scale": 0, "scale_twice": -1}.get(bug, -0.5)
    is_causal = {"no_causal": False, "always_causal": True}.get(bug, is_causal)
    reach = np.arange(length)[:, None] + {"sees_next": 1, "misses_itself": -1}.get(bug, 0)
    end = {"drops_last_tile": length // TILE * TILE, "drops_last_key": length - 1}.get(
        bug, k.shape[2]
    )
    exp = np.exp2 if bug == "base_two" else np.exp
    start = 0 if bug in ("no_maximum", "maximum_from_zero") else -1e30
    top = np.full((*q.shape[:3], 1), start, np.float32)
    total, out = np.zeros_like(top), np.zeros_like(q)
    for first in range(0, end, TILE):
        keys = np.arange(first, min(first + TILE, end))
        scores = q @ k[:, :, keys].swapaxes(2, 3) * np.float32(scale)
        if bug == "f16_scores":
            scores = scores.astype(np.float16).astype(np.float32)
        unmasked = scores
        if is_causal:
            hidden = -1e4 if bug == "finite_causal_mask" else -np.inf
            scores = np.where(keys > reach, hidden, scores)
        axes = (2, 3) if bug == "maximum_of_all_rows" else 3
        highest = (unmasked if bug == "maximum_before_mask" else scores).max(axes, keepdims=True)
        new_top = top if bug == "no_maximum" else np.maximum(top, highest)
        weights, rescale = exp(scores - new_top), exp(top - new_top)
        total = total * (1 if bug == "stale_sum" else rescale) + weights.sum(-1, keepdims=True)
        out = out * (1 if bug == "stale_out" else rescale) + weights @ v[:, :, keys]
        if bug == "f16_accumulator":
            out = out.astype(np.float16).astype(np.float32)
        top = new_top
    out = out / np.where(total == 0, 1, total) if bug == "misses_itself" else out / total
    if bug == "drops_last_queries":
        out[:, :, length // TILE * TILE :] = 0
    if bug == "heads_last":
        out = out.swapaxes(1, 2).reshape(out.shape)
    return (out / 2 if bug == "halved" else out).astype(dtype)


def right(q: Any, k: Any, v: Any, is_causal: bool = False) -> Any:
    return attend(q, k, v, is_causal)


def picky(q: Any, k: Any, v: Any, is_causal: bool) -> Any:
    assert q.dtype == np.float32 and q.shape[-1] == 128 and q.shape[-2] % 64 == 0
    return attend(q, k, v, is_causal)


def declines(q: Any, k: Any, v: Any) -> Any:
    raise NotImplementedError("not yet")


def unruly(q: Any, k: Any, v: Any, is_causal: bool = False) -> Any:
    print("a kernel may print")
    if q.shape[2] == 131:
        os.abort()
    if q.shape[2] == 1:
        time.sleep(1000)
    if q.shape[2] == 70:
        raise KeyError("tile")
    return attend(q, k, v, is_causal)


globals().update({name: functools.partial(attend, bug=name) for name in BUGS})
