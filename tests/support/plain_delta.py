"""The gated delta rule by its definition, in float64, as flash-linear-attention is called."""

import torch
from torch import Tensor


def random_inputs(
    dtype: torch.dtype, length: int = 150, heads: int = 4, key_heads: int = 2, size: int = 32
) -> dict[str, Tensor]:
    torch.manual_seed(0)
    q, k = torch.nn.functional.normalize(torch.randn(2, 2, length, key_heads, size), dim=-1)
    return {
        "q": q.to(dtype),
        "k": k.to(dtype),
        "v": torch.randn(2, length, heads, size).to(dtype),
        "g": -0.05 * torch.rand(2, length, heads),
        "beta": torch.rand(2, length, heads),
        "initial_state": torch.randn(2, heads, size, size),
    }


def recur(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor | None = None,
    initial_state: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    dtype, group = q.dtype, v.shape[2] // q.shape[2]
    q, k = (x.double().repeat_interleave(group, dim=2) for x in (q, k))
    state = q.new_zeros(len(q), *q.shape[2:], v.shape[3])
    state += 0 if initial_state is None else initial_state
    decays = g.double().exp().reshape(*v.shape[:3], -1, 1)
    out = torch.empty(v.shape, dtype=torch.float64)
    for t in range(q.shape[1]):
        state = state * decays[:, t]
        update = v[:, t].double()
        if beta is not None:
            update = beta[:, t, :, None] * (update - (k[:, t, ..., None] * state).sum(-2))
        state = state + k[:, t, ..., None] * update[:, :, None]
        out[:, t] = (q[:, t, ..., None] * state).sum(-2)
    return (out * q.shape[3] ** -0.5).to(dtype), state.float()
