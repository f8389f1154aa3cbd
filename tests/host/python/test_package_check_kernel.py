"""`attnkit.check_kernel`, as a user's test calls it."""

import numpy as np
import pytest

import attnkit

ONE_CASE = ("--filter", "edges/kernel-plain")


def plain(q, k, v):
    scores = q.astype("f4") @ k.astype("f4").swapaxes(2, 3) * q.shape[-1] ** -0.5
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights @ v.astype("f4") / weights.sum(-1, keepdims=True)


def test_a_function_of_a_module_passes():
    assert attnkit.check_kernel(plain, *ONE_CASE)["counts"]["pass"] == 1


def test_a_closure_fails_with_its_cause(tmp_path):
    with pytest.raises(AssertionError, match="the scale is missing"):
        attnkit.check_kernel(lambda q, k, v: plain(q * 8, k, v), *ONE_CASE, "--save", str(tmp_path))


def test_a_bad_option_is_no_verdict():
    with pytest.raises(ValueError, match="--nothing"):
        attnkit.check_kernel(lambda q, k, v: q, "--nothing")
