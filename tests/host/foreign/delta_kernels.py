"""Functions of the delta rule for `--kernel`: a right one, a narrow one and a wrong one."""

from typing import Any

import numpy as np


def right(
    q: Any, k: Any, v: Any, gk: Any, beta: Any, scale: float, initial_state: Any = None
) -> Any:
    dtype = v.dtype
    q, k = (x.astype("f8").repeat(v.shape[2] // x.shape[2], axis=2) for x in (q, k))
    state = np.zeros((len(v), v.shape[2], q.shape[3], v.shape[3]))
    state += 0 if initial_state is None else initial_state
    out = np.empty(v.shape, dtype)
    for t in range(v.shape[1]):
        state *= np.exp(gk[:, t, :, :, None].astype("f8"))
        update = beta[:, t, :, None] * (v[:, t] - (k[:, t, :, :, None] * state).sum(2))
        state += k[:, t, :, :, None] * update[:, :, None]
        out[:, t] = scale * (q[:, t, :, :, None] * state).sum(2)
    return out, state.astype("f4")


def narrow(q: Any, k: Any, v: Any, g: Any, beta: Any) -> Any:
    assert q.shape == v.shape and q.shape[3] == 64 and q.dtype == np.float32
    return right(q, k, v, g[..., None], beta, 1 / 8)[0]


def transposes(q: Any, k: Any, v: Any, g: Any, beta: Any, scale: float, initial_state: Any) -> Any:
    out, state = right(q, k, v, g[..., None], beta, scale, initial_state.swapaxes(2, 3))
    return out, state.swapaxes(2, 3)
