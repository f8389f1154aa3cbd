"""Quantised caches have the bytes and the values that the gguf package and PyTorch give them."""

import gguf
import numpy as np
import pytest
import torch
from formulas import attend, expect_close, normal

import attnkit

# Rows of many sizes, down to those with subnormal scales, and one of zeros.
SIZES = np.append(np.geomspace(1e-4, 300, 63), 0).astype(np.float32)
ROWS = normal(0, 1, 1, 64, 64).astype(np.float32) * SIZES[:, None]


def appended(name):
    cache = attnkit.zeros(ROWS.shape, name)
    attnkit.kv_append(cache, None, ROWS, None, position=0)
    return cache


def dequantised(name, stored):
    if name == "f8_e4m3":
        return torch.from_numpy(stored).view(torch.float8_e4m3fn).float().numpy()
    return gguf.dequantize(stored, gguf.GGMLQuantizationType[name.upper()])


@pytest.mark.parametrize("name", ["q8_0", "q4_0", "q4_1", "q5_0", "q5_1"])
def test_blocks_are_appended_with_ggufs_bytes(name):
    theirs = gguf.quantize(ROWS[:, :, :-1], gguf.GGMLQuantizationType[name.upper()])
    ours = appended(name).numpy()
    np.testing.assert_array_equal(ours[:, :, :-1], theirs)
    assert not dequantised(name, ours)[:, :, -1].any()


def test_small_floats_are_appended_with_pytorchs_bytes():
    theirs = torch.from_numpy(ROWS).clamp(-448, 448).to(torch.float8_e4m3fn).view(torch.uint8)
    np.testing.assert_array_equal(appended("f8_e4m3").numpy(), theirs.numpy())


def test_uneven_levels_are_appended_closely():
    """The gguf package only reads them. The widest gap is 24 levels, of 127 to the extreme."""
    stored = dequantised("iq4_nl", appended("iq4_nl").numpy())
    assert (abs(stored - ROWS) <= 0.15 * abs(ROWS).max(-1, keepdims=True)).all()


@pytest.mark.parametrize("names", [("q4_1", "q5_0"), ("q5_1", "iq4_nl"), ("f8_e4m3", "f8_e4m3")])
def test_attention_reads_what_they_read(names):
    caches = [appended(name)[:, :, 30:45] for name in names]
    q = normal(1, 1, 2, 1, 64).astype(np.float32)
    values = [dequantised(name, cache.numpy()) for name, cache in zip(names, caches, strict=True)]
    expect_close(attnkit.attention(q, *caches), attend(q, *values))
