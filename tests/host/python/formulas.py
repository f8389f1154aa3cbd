"""Seeded inputs, and attention's formula in float64, for the package's tests."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# One head size throughout, since each new one is more programs to compile.
HEAD_SIZE = 32


def normal(seed: int, *shape: int) -> Array:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def heads(seed: int, *outer: int) -> Array:
    return normal(seed, *outer, HEAD_SIZE)


def softmax(scores: Array) -> Array:
    weights = np.exp(scores - np.maximum(scores.max(-1, keepdims=True), -1e300))
    probabilities: Array = weights / np.maximum(weights.sum(-1, keepdims=True), 1e-300)
    return probabilities


def scores_of(q: Array, k: Array, visible: Array | bool = True, bias: Any = 0.0) -> Array:
    keys = np.repeat(k, q.shape[-3] // k.shape[-3], -3).astype(np.float64)
    return np.where(visible, q @ keys.swapaxes(-1, -2) / np.sqrt(q.shape[-1]) + bias, -np.inf)


def attend(q: Array, k: Array, v: Array, visible: Array | bool = True, bias: Any = 0.0) -> Array:
    return softmax(scores_of(q, k, visible, bias)) @ np.repeat(v, q.shape[-3] // v.shape[-3], -3)


def expect_close(actual: Any, expected: Any, limit: float = 2e-5) -> None:
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(np.asarray(actual), expected, limit, limit, equal_nan=False)
