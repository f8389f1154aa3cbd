"""The delta rule as an operator of torch.library, which tracers record and never look inside."""

import torch

import attnkit
from attnkit._autograd import _fetch, _refuse_forward_mode, _send
from attnkit._delta import _refuse_growth


def _run(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    g: torch.Tensor,
    beta: torch.Tensor | None,
    state: torch.Tensor | None,
    cu_seqlens: torch.Tensor | None,
    scale: float | None,
    normalize: bool,
) -> tuple[torch.Tensor, torch.Tensor]:
    _refuse_forward_mode()
    _refuse_growth(g.float().numpy(force=True))
    device = attnkit.default_device()

    def send(tensor: torch.Tensor) -> attnkit.Tensor:
        return _send(device, tensor if cu_seqlens is None else tensor[0])

    result = attnkit.delta_rule(
        send(query),
        send(key),
        send(value),
        send(g),
        None if beta is None else send(beta),
        state=None if state is None else _send(device, state),
        scale=scale,
        normalize=normalize,
        layout="bshd" if cu_seqlens is None else "thd",
        cu_seqlens=None if cu_seqlens is None else cu_seqlens.numpy(force=True),
    )
    out = _fetch(result.out, value.dtype, value.device).view(value.shape)
    return out, _fetch(result.state, torch.float32, value.device)


def _shapes(
    query: torch.Tensor, _key: torch.Tensor, value: torch.Tensor, *rest: torch.Tensor | None
) -> tuple[torch.Tensor, torch.Tensor]:
    cu_seqlens = rest[3]
    batch = value.shape[0] if cu_seqlens is None else cu_seqlens.shape[0] - 1
    sizes = (batch, value.shape[2], query.shape[3], value.shape[3])
    return value.new_empty(value.shape), value.new_empty(sizes, dtype=torch.float32)


delta_rule_operator = torch.library.custom_op("attnkit::delta_rule", _run, mutates_args=())
delta_rule_operator.register_fake(_shapes)
