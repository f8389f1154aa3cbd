"""The gated delta rule by its definition, in float64, as flash-linear-attention is called."""

import torch


def random_inputs(dtype, length=150, heads=4, key_heads=2, size=32):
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


def recur(q, k, v, g, beta=None, scale=None, initial_state=None, use_qk_l2norm_in_kernel=False):
    dtype, group = q.dtype, v.shape[2] // q.shape[2]
    q, k = (x.double().repeat_interleave(group, dim=2) for x in (q, k))
    if use_qk_l2norm_in_kernel:
        q, k = (x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt() for x in (q, k))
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
    return (out * (q.shape[3] ** -0.5 if scale is None else scale)).to(dtype), state.float()
