"""Linear attention, cross-entropy and sampling on NumPy arrays."""

import numpy as np
import pytest
import torch
from formulas import expect_close, heads, normal

import attnkit


def leaves_of(*arrays: np.ndarray) -> list[torch.Tensor]:
    return [torch.tensor(array, dtype=torch.float64, requires_grad=True) for array in arrays]


def test_linear_attention_in_two_parts() -> None:
    q, k, v, dout = (heads(seed, 3, 2, 40) for seed in range(4))
    leaves = leaves_of(q, k, v)
    queries, keys = (torch.nn.functional.elu(leaf + 0.5) + 1 for leaf in leaves[:2])
    weights = (queries @ keys.mT).tril()
    expected = weights @ leaves[2] / weights.sum(-1, keepdim=True)
    expected.backward(torch.tensor(dout))

    dout_a, q_a, k_a, v_a = (array[:, :, :21] for array in (dout, q, k, v))
    dout_b, q_b, k_b, v_b = (array[:, :, 21:] for array in (dout, q, k, v))
    first = attnkit.linear_attention(q_a, k_a, v_a, shift=0.5)
    second = attnkit.linear_attention(q_b, k_b, v_b, shift=0.5, state=first.state, norm=first.norm)
    expect_close(np.concatenate([first.out, second.out], 2), expected.detach())

    late = attnkit.linear_attention_backward(
        dout_b, q_b, k_b, v_b, shift=0.5, state=first.state, norm=first.norm
    )
    early = attnkit.linear_attention_backward(
        dout_a, q_a, k_a, v_a, shift=0.5, dfinal_state=late.dstate, dfinal_norm=late.dnorm
    )
    for name, leaf in zip(("dq", "dk", "dv"), leaves, strict=True):
        expect_close(np.concatenate([getattr(early, name), getattr(late, name)], 2), leaf.grad)


HIDDEN, WEIGHT = normal(0, 6, 16), normal(1, 100, 16) / 4
TARGETS = np.array([0, 99, -100, 7, 7, 50])


@pytest.mark.parametrize("is_fused", [False, True])
def test_cross_entropy(is_fused: bool) -> None:
    x, weight = (HIDDEN, WEIGHT) if is_fused else (HIDDEN @ WEIGHT.T, None)
    leaves = leaves_of(x, WEIGHT)
    logits = leaves[0] @ leaves[1].T if is_fused else leaves[0]
    losses = torch.nn.functional.cross_entropy(logits, torch.tensor(TARGETS), reduction="none")
    (8 * losses.sum() / 5).backward()

    result = attnkit.cross_entropy(x, TARGETS, weight=weight, gradients=True, gradient_scale=8)
    assert result.counted_rows == 5
    expect_close(result.loss, losses.sum().item() / 5)
    expect_close(result.row_losses, losses.detach())
    expect_close(result.dx, leaves[0].grad)
    if is_fused:
        expect_close(result.dweight, leaves[1].grad)
    plain = attnkit.cross_entropy(x, TARGETS, weight=weight)
    assert (plain.dx, plain.dweight) == (None, None)
    expect_close(plain.loss, result.loss)
    with pytest.raises(ValueError, match=r"targets\[1\] is 100; it must be from 0 to 99"):
        attnkit.cross_entropy(x, abs(TARGETS) + 1, weight=weight)


@pytest.mark.parametrize("row", [[0, np.nan, 1], [-np.inf] * 3])
def test_a_row_with_no_token_to_draw_raises(row: list[float]) -> None:
    logits = np.array([[0, 2, 1], row], np.float32)
    with pytest.raises(attnkit.OutOfRangeError, match="no token can be drawn"):
        attnkit.sample(logits)
    assert attnkit.sample(logits[:1], temperature=0).tolist() == [1]


def test_sampling() -> None:
    greedy = attnkit.sample(HIDDEN, weight=WEIGHT, temperature=0)
    assert greedy.dtype == np.int32 and greedy.tolist() == (HIDDEN @ WEIGHT.T).argmax(1).tolist()

    logits = np.full(100, -np.inf, np.float32)
    logits[[3, 60]] = 2 * np.log([0.25, 0.75])
    rows = np.broadcast_to(logits, (2000, 100))
    tokens = attnkit.sample(rows, temperature=2, seed=1)
    assert set(tokens) == {3, 60} and abs((tokens == 3).mean() - 0.25) < 0.04
    assert (attnkit.sample(rows[5:], temperature=2, seed=1, row_offset=5) == tokens[5:]).all()
    assert (attnkit.sample(rows, temperature=2, seed=2) != tokens).any()
    assert (attnkit.sample(rows, temperature=2) != attnkit.sample(rows, temperature=2)).any()
