"""Attention on NumPy arrays: every option reaches the library, and every layout arrives intact."""

from typing import Any

import numpy as np
import pytest
import torch
from formulas import HEAD_SIZE, attend, expect_close, heads, normal, scores_of, softmax

import attnkit

Q, K, V = heads(0, 2, 4, 20), heads(1, 2, 2, 24), heads(2, 2, 2, 24)
AHEAD = np.arange(24) - np.arange(20)[:, None]  # of the key, with offset 0
MASK = normal(3, 2, 1, 20, 24) > 0
SLOPES = np.array([0.5, 0.25, 0.125, 0])


@pytest.mark.parametrize(
    ("options", "visible", "bias"),
    [
        ({}, True, 0),
        ({"causal": True}, AHEAD <= 4, 0),
        ({"causal": True, "offset": 0}, AHEAD <= 0, 0),
        ({"causal": True, "offset": -3}, AHEAD <= -3, 0),
        ({"window": (0, 0)}, AHEAD == 4, 0),
        ({"window": (3, -1), "offset": 0}, AHEAD >= -3, 0),
        ({"window": (3, None), "offset": 0}, AHEAD >= -3, 0),
        ({"kv_len": 0}, False, 0),
        ({"kv_len": 7}, np.arange(24) < 7, 0),
        ({"kv_lens": [3, 24]}, np.arange(24) < np.reshape([3, 24], (2, 1, 1, 1)), 0),
        ({"scale": 0}, True, -scores_of(Q, K)),
        ({"mask": MASK}, MASK, 0),
        ({"mask": MASK[0, 0, 0]}, MASK[0, 0, 0], 0),
        ({"mask": np.broadcast_to(True, (20, 24))}, True, 0),
        ({"mask": np.where(MASK, 0.5 * AHEAD, -np.inf)}, MASK, 0.5 * AHEAD),
        ({"mask": np.finfo(np.float64).min}, True, -scores_of(Q, K)),
        ({"alibi_slopes": SLOPES}, True, -SLOPES[:, None, None] * abs(AHEAD - 4)),
        (
            {"mask": np.where(MASK, AHEAD, -np.inf), "mask_factors": SLOPES},
            MASK,
            SLOPES[:, None, None] * AHEAD,
        ),
        ({"mask": MASK[:, 0], "tiled_mask": True}, np.tile(MASK[:, 0], (2, 1, 1)), 0),
    ],
)
def test_an_option(options: Any, visible: Any, bias: Any) -> None:
    out = attnkit.attention(Q, K, V, **options)
    assert isinstance(out, np.ndarray) and out.dtype == np.float32
    expect_close(out, attend(Q, K, V, visible, bias))


@pytest.mark.parametrize(
    "rearrange",
    [
        np.asfortranarray,
        lambda array: array.astype(">f4"),
        lambda array: array.transpose(2, 0, 1, 3).copy().transpose(1, 2, 0, 3),
        lambda array: array[::-1, :, ::-1, ::-1],
        lambda array: np.broadcast_to(array[:1, :, :, :1], array.shape),
    ],
)
def test_any_order_in_memory(rearrange: Any) -> None:
    q, k, v = map(rearrange, (Q, K, V))
    expect_close(attnkit.attention(q, k, v), attend(q, k, v))


def test_fused_qkv_stays_on_the_device() -> None:
    fused = heads(0, 2, 20, 3, 4)
    tensor, out = attnkit.to_device(fused), attnkit.empty((2, 20, 4, HEAD_SIZE))
    q, k, v = (tensor[:, :, part] for part in range(3))
    result = attnkit.attention(q, k, v, layout="bshd", out=out)
    assert isinstance(result, attnkit.Tensor)
    expected = attend(*fused.transpose(2, 0, 3, 1, 4)).swapaxes(1, 2)
    expect_close(result, expected)
    expect_close(out, expected)


def test_lse_and_gradients_with_sinks() -> None:
    sinks, dout = normal(4, 4), heads(5, 2, 4, 20)
    leaves = [torch.tensor(array, requires_grad=True) for array in (Q, K, V, sinks)]
    q, k, v, sink = (leaf.double() for leaf in leaves)
    scores = q @ k.repeat_interleave(2, 1).mT / HEAD_SIZE**0.5
    scores = torch.cat([scores, sink[:, None, None].expand(2, 4, 20, 1)], -1)
    (scores.softmax(-1)[..., :-1] @ v.repeat_interleave(2, 1)).backward(torch.tensor(dout))

    options: Any = {"sinks": sinks, "layout": "bshd"}
    given, queries, keys, values = (array.swapaxes(1, 2) for array in (dout, Q, K, V))
    result = attnkit.attention_forward(queries, keys, values, **options)
    expect_close(result.lse, scores.logsumexp(-1).detach())
    for given_options in (options, options | {"out": result.out, "stats": result.stats}):
        found = attnkit.attention_backward(given, queries, keys, values, **given_options)
        for gradient, leaf in zip((found.dq, found.dk, found.dv), leaves[:3], strict=True):
            expect_close(gradient.swapaxes(1, 2), leaf.grad)
        expect_close(found.dsinks, leaves[3].grad)


def test_a_generation_loop_compiles_only_at_its_start() -> None:
    device = attnkit.Device(attnkit.default_device().info.id)
    q, k, v = heads(0, 1, 4, 1), heads(1, 1, 2, 9000), heads(2, 1, 2, 9000)
    attnkit.attention(q, k[:, :, :1], v[:, :, :1], device=device)
    program_count = device.stats().program_count
    for length in range(2, 9000, 173):
        out = attnkit.attention(q, k[:, :, :length], v[:, :, :length], device=device)
        expect_close(out, attend(q, k[:, :, :length], v[:, :, :length]))
    assert device.stats().program_count == program_count
    assert device.stats().plan_count == 3


def test_sequences_share_keys_with_a_batch_of_one() -> None:
    k, v = (np.broadcast_to(array[:1], array.shape) for array in (K, V))
    expect_close(attnkit.attention(Q, K[:1], V[:1]), attend(Q, k, v))
    with pytest.raises(attnkit.UnsupportedError, match="not summed over the batch"):
        attnkit.attention_backward(Q, Q, K[:1], V[:1])


def test_a_paged_quantised_cache() -> None:
    caches = [attnkit.zeros((7, 2, 8, HEAD_SIZE), "q8_0") for _ in "kv"]
    table = [[5, 1, 3, -1], [0, 6, 2, -1]]
    for start, end in ((0, 23), (23, 24)):
        new = (K[:, :, start:end], V[:, :, start:end])
        attnkit.kv_append(caches[0], caches[1], *new, positions=[start] * 2, page_table=table)

    stored = []
    for cache, original in zip(caches, (K, V), strict=True):
        blocks = cache.numpy()[np.array(table)[:, :3]].swapaxes(1, 2).reshape(2, 2, 24, 34)
        stored.append(blocks[..., :2].view(np.float16).astype(float) * blocks[..., 2:].view("i1"))
        assert abs(stored[-1] - original).max() < abs(original).max() / 127
    k_cache, v_cache = caches[0], attnkit.to_device(caches[1].numpy(), "q8_0")
    out = attnkit.attention(Q[:, :, :1], k_cache, v_cache, page_table=table, kv_len=24)
    expect_close(out, attend(Q[:, :, :1], *stored))

    with pytest.raises(ValueError, match="page_table holds -1"):
        attnkit.attention(Q, k_cache, v_cache, page_table=table, kv_lens=[24, 25])
    with pytest.raises(ValueError, match="page_table holds -1"):
        attnkit.kv_append(k_cache, None, K, None, position=1, page_table=table)
    with pytest.raises(ValueError, match="positions holds 9"):
        attnkit.kv_append(k_cache, None, K, None, positions=[0, 9], page_table=table)


def counting_values(*shape):
    """Row j of the last but one axis is j, and goes on counting through the axes before it."""
    return np.arange(np.prod(shape), dtype=np.float16).reshape(*shape, 1).repeat(64, axis=-1)


def on_device(numbers):
    return attnkit.to_device(np.array(numbers, np.int32))


@pytest.mark.parametrize("place", [list, on_device])
def test_pages_left_of_the_window_and_idle_slots_may_be_negative(place):
    q, v = np.zeros((2, 1, 1, 64), np.float16), counting_values(8, 1, 8)
    table, lengths = place([[-1] * 6 + [6, 7], [-1] * 8]), place([64, -1])
    options = {"causal": True, "window": (9, -1), "page_table": table, "kv_lens": lengths}
    out = attnkit.attention(q, v * 0, v, **options)
    assert (out[0] == 58.5).all() and not out[1].any()

    cache = attnkit.zeros(v.shape, "f16")
    attnkit.kv_append(cache, None, q + 1, None, positions=place([-9, 3]), page_table=table)
    assert not cache.numpy().any()


def test_numbers_on_the_device_that_are_out_of_range_raise():
    q, v = np.zeros((1, 1, 2, 64), np.float16), counting_values(1, 1, 64)
    with pytest.raises(attnkit.OutOfRangeError, match="kv_lens"):
        attnkit.attention(q, v * 0, v, kv_lens=on_device([65]))
    with pytest.raises(attnkit.OutOfRangeError, match="page_table"):
        attnkit.attention(q, v * 0, v, page_table=on_device([[1]]))
    with pytest.raises(attnkit.OutOfRangeError, match="cu_seqlens_q"):
        attnkit.attention(q[0], q[0], q[0], cu_seqlens_q=on_device([0, 2]))
    with pytest.raises(attnkit.OutOfRangeError, match="positions"):
        attnkit.kv_append(
            attnkit.zeros((1, 1, 4, 64), "f16"), None, q, None, positions=on_device([3])
        )
    assert (attnkit.attention(q, v * 0, v, kv_len=8, kv_lens=on_device([40])) == 19.5).all()


@pytest.mark.parametrize("place", [list, on_device])
def test_packed_rows_of_no_sequence_are_zero(place):
    v, starts = counting_values(24, 1), place([0, 8, 20])
    out = attnkit.attention(v * 0, v * 0, v, cu_seqlens_q=starts)
    assert (out[:, 0, 0] == [3.5] * 8 + [13.5] * 12 + [0] * 4).all()
    found = attnkit.attention_backward(v * 0 + 1, v * 0, v * 0, v, cu_seqlens_q=starts)
    expect_close(found.dv[:20], np.ones((20, 1, 64)), 1e-3)
    assert not (found.dq[20:].any() or found.dk[20:].any() or found.dv[20:].any())


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.uint64])
def test_positions_of_any_width(dtype: Any) -> None:
    cache, table = attnkit.zeros((3, 2, 128, HEAD_SIZE)), [[2, 0, -1], [1, -1, -1]]
    new, starts = K[:, :, :3], np.array([127, 9], dtype)
    attnkit.kv_append(cache, None, new, None, positions=starts, position=-1, page_table=table)
    expect_close(cache[0, :, 0], new[0, :, 2], 0)
    with pytest.raises(ValueError, match="page_table holds -1"):
        attnkit.kv_append(cache, None, new, None, positions=starts, position=130, page_table=table)


def test_softcap() -> None:
    expected = softmax(2 * np.tanh(scores_of(Q, K) / 2)) @ np.repeat(V, 2, 1)
    expect_close(attnkit.attention(Q, K, V, softcap=2), expected)


def test_round_q_lets_matrix_units_take_an_f32_query() -> None:
    q = Q.astype(np.float16).astype(np.float32)
    k, v = K.astype(np.float16), V.astype(np.float16)
    where: Any = {"device": attnkit.Device("opencl"), "variant": "wmma-emulated"}
    with pytest.raises(attnkit.UnsupportedError, match="Q is f32"):
        attnkit.attention(q, k, v, **where)
    out = attnkit.attention(q, k, v, round_q=True, **where)
    assert out.dtype == np.float32
    # Only the weights are rounded, each by at most 2^-11.
    np.testing.assert_allclose(out, attnkit.attention(q, k, v), rtol=0, atol=2**-10 * abs(v).max())


PACKED = {"q": Q[0, 0, :, None], "k": Q[0, 1, :, None], "v": Q[0, 2, :, None]}


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"k": K[..., :8]}, ValueError, "k has head size 8 .* but q has 32"),
        ({"q": Q[:, :3]}, ValueError, "multiple of kv_head_count, which is 2"),
        ({"q": Q[0]}, ValueError, r"q has shape \(4, 20, 32\); it must be \(B, H, S, D\)"),
        ({"v": V.astype(float)}, TypeError, "v is float64"),
        ({"mask": MASK[..., :5]}, ValueError, "mask has size 5"),
        ({"mask": MASK.astype(int)}, TypeError, "mask is int64"),
        ({"scale": float("nan")}, ValueError, "scale"),
        ({"offset": 2**32}, ValueError, "offset is 4294967296"),
        ({"offset": 0.5}, TypeError, "offset is 0.5"),
        ({"window": 4}, TypeError, r"\(left, right\)"),
        ({"kv_len": 25}, ValueError, "room for 24"),
        ({"kv_lens": [1, 25]}, ValueError, "kv_lens holds 25"),
        ({"kv_lens": [1.5, 2]}, TypeError, "integers"),
        ({"is_causal": True}, TypeError, "no option 'is_causal'"),
        ({"layout": "thd"}, ValueError, "cu_seqlens_q"),
        ({"out": Q}, TypeError, "attnkit.Tensor"),
        ({"variant": "matrix"}, NotImplementedError, "matrix"),
        ({**PACKED, "cu_seqlens_q": [0, 9, 4, 20]}, ValueError, "never fall"),
        ({**PACKED, "cu_seqlens_q": [0, 21]}, ValueError, "token count, 20"),
    ],
)
def test_bad_input_names_its_cause(changes: Any, error: type[Exception], message: str) -> None:
    with pytest.raises(error, match=message):
        attnkit.attention(**{"q": Q, "k": K, "v": V, **changes})
    expect_close(attnkit.attention(Q, K, V), attend(Q, K, V))
