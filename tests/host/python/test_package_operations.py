"""Softmax and matmul on NumPy arrays."""

import numpy as np
import pytest
import torch
from formulas import expect_close, normal, softmax

import attnkit


@pytest.mark.parametrize("shape", [(50,), (3, 50), (2, 3, 2, 1, 4, 50), (0, 50)])
def test_softmax_at_any_rank(shape: tuple[int, ...]) -> None:
    x = normal(0, *shape)
    for mask_shape in ((50,), shape, shape[1:-1] + (1,)):
        mask = normal(1, *mask_shape) > 0
        expected = softmax(np.where(mask, 0.5 * x.astype(float), -np.inf))
        expect_close(attnkit.softmax(x, mask=mask, scale=0.5), expected)


def test_softmax_in_place_in_f16() -> None:
    x = normal(0, 2, 1, 2, 3, 50).astype(np.float16)
    tensor = attnkit.to_device(x)
    attnkit.softmax(tensor, out=tensor)
    assert tensor.numpy().dtype == np.float16
    expect_close(tensor, softmax(x.astype(float)), 2**-11)


@pytest.mark.parametrize("log", [False, True])
def test_softmax_backward(log: bool) -> None:
    x, dout = normal(0, 3, 50), normal(1, 3, 50)
    leaf = torch.tensor(x, dtype=torch.float64, requires_grad=True)
    expected = (torch.log_softmax if log else torch.softmax)(2 * leaf, -1)
    expected.backward(torch.tensor(dout))
    out = attnkit.log_softmax(x, scale=2) if log else attnkit.softmax(x, scale=2)
    expect_close(out, expected.detach())
    expect_close(attnkit.softmax_backward(dout, out, scale=2, log=log), leaf.grad)


def test_matmul() -> None:
    a, b = normal(0, 2, 5, 7), normal(1, 2, 7, 3)
    expect_close(attnkit.matmul(a, b, scale=0.5), 0.5 * a.astype(float) @ b)
    with pytest.raises(ValueError, match="6"):
        attnkit.matmul(a, b[:, :6])


def test_matmul_of_transposed_views_into_another_type() -> None:
    a, b = normal(0, 7, 5), normal(1, 3, 7)
    left, right = (attnkit.to_device(array).transpose(1, 0) for array in (a, b))
    out = attnkit.matmul(left, right, dtype=np.float16)
    assert out.dtype == "f16"
    expect_close(out, a.T.astype(float) @ b.T, 2**-10)
