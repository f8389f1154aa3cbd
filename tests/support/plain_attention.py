"""Attention as docs/operations.md states it, in PyTorch's float64, and a way to run the command."""

from __future__ import annotations

import json
import math
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file

Tensors = dict[str, torch.Tensor]


@dataclass
class Rules:
    causal: bool = False
    offset: int | None = None
    window: tuple[int, int] | None = None
    scale: float | None = None
    softcap: float | None = None
    tiled_mask: bool = False
    dropout: float | None = None
    seed: int | None = None
    mask_gradient: bool = False

    def options(self) -> list[str]:
        window = ",".join(map(str, self.window)) if self.window else None
        return [
            f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
            for name, value in {**vars(self), "window": window}.items()
            if value is not None and value is not False
        ]


def kept_weights(shape: tuple[int, ...], share: float, seed: int) -> torch.Tensor:
    """Dropout's generator, for scores of that shape."""

    def stir(word: Any, salt: Any = 0) -> Any:
        word = (word ^ word >> 16) * np.uint32(0x7FEB352D)
        return (word ^ word >> 15 ^ salt) * np.uint32(0x846CA68B)

    def mix(word: Any) -> Any:
        return stir(word) ^ stir(word) >> 16

    golden = np.uint32(0x9E3779B9)
    *row, key = np.indices(shape, np.uint32, sparse=True)
    a, b = (np.array([half], np.uint32) for half in (seed % 2**32, seed >> 32))
    for number in (np.zeros(1, np.uint32), *row):
        a = mix(a + b + number)
        b = mix(b + a + golden)
    return torch.from_numpy(stir(a + key * golden, b).astype(np.int64) >= int(share * 2**32))


def random_inputs(
    shape: tuple[int, ...] = (2, 4, 2, 40, 77, 32), dtype: torch.dtype = torch.float32
) -> Tensors:
    """The shape is batch, heads, KV heads, queries, keys and head size."""
    batch, heads, kv_heads, queries, keys, size = shape
    torch.manual_seed(sum(shape))
    return {
        "q": torch.randn(batch, heads, queries, size).to(dtype),
        "k": torch.randn(batch, kv_heads, keys, size).to(dtype),
        "v": torch.randn(batch, kv_heads, keys, size).to(dtype),
    }


def masked_scores(tensors: Tensors, rules: Rules) -> torch.Tensor:
    q, k = tensors["q"], tensors["k"]
    batch, heads, queries, size = q.shape
    scores = q @ k.repeat_interleave(heads // k.shape[1], 1).mT
    scores = scores * (size**-0.5 if rules.scale is None else rules.scale)
    if rules.softcap:
        scores = rules.softcap * torch.tanh(scores / rules.softcap)
    lengths = tensors.get("kv_lens", torch.full((batch,), k.shape[2])).view(-1, 1, 1, 1)
    offset = lengths - queries if rules.offset is None else rules.offset
    key = torch.arange(k.shape[2])
    ahead = key - (torch.arange(queries)[:, None] + offset)
    if "alibi_slopes" in tensors:
        scores = scores - tensors["alibi_slopes"].view(-1, 1, 1) * ahead.abs()
    visible = (key < lengths) & ((ahead <= 0) | (not rules.causal))
    left, right = rules.window or (-1, -1)
    visible = visible & ((-ahead <= left) | (left < 0)) & ((ahead <= right) | (right < 0))
    mask = tensors.get("mask")
    if mask is not None and rules.tiled_mask:
        mask = mask[(None,) * (4 - mask.ndim)]
        mask = mask.repeat(batch // mask.shape[0], heads // mask.shape[1], 1, 1)
    if mask is not None and mask.dtype == torch.bool:
        visible = visible & mask
    elif mask is not None and "mask_factors" in tensors:
        visible = visible & (mask != -math.inf)
        scores = scores + tensors["mask_factors"].view(-1, 1, 1) * mask.nan_to_num(neginf=0)
    elif mask is not None:
        scores = scores + mask
    return scores.masked_fill(~visible, -math.inf)


def attend(inputs: Tensors, rules: Rules | None = None) -> Tensors:
    """Gives out and lse, and with dout the gradients, all in float64."""
    tensors = {
        name: tensor.detach().double().requires_grad_() if tensor.is_floating_point() else tensor
        for name, tensor in inputs.items()
    }
    rules = rules or Rules()
    scores = masked_scores(tensors, rules)
    batch, heads, queries, keys = scores.shape
    if "sinks" in tensors:
        sinks = tensors["sinks"].view(1, -1, 1, 1).expand(batch, heads, queries, 1)
        scores = torch.cat([scores, sinks], -1)
    empty = scores.isneginf().all(-1, keepdim=True)
    weights = scores.masked_fill(empty, 0).softmax(-1).masked_fill(empty, 0)[..., :keys]
    if rules.dropout:
        weights = (
            weights
            * kept_weights(weights.shape, rules.dropout, rules.seed or 0)
            / (1 - rules.dropout)
        )
    out = weights @ tensors["v"].repeat_interleave(heads // tensors["v"].shape[1], 1)
    results = {"out": out.detach(), "lse": scores.detach().logsumexp(-1)}
    if "dout" in tensors:
        names = [name for name in ("q", "k", "v", "sinks") if name in tensors]
        names += ["mask"] * rules.mask_gradient
        gradients = torch.autograd.grad(out, [tensors[name] for name in names], tensors["dout"])
        results.update({f"d{name}": value for name, value in zip(names, gradients, strict=True)})
    return results


def rounded(results: Tensors, dtype: torch.dtype) -> Tensors:
    wide = ("lse", "dsinks", "dmask")
    return {name: t.to(torch.float32 if name in wide else dtype) for name, t in results.items()}


def save(path: Path, tensors: Tensors) -> Path:
    save_file({name: t.detach().contiguous().clone() for name, t in tensors.items()}, path)
    return path


def attnkit(*arguments: object, max_megabytes: int = 0) -> subprocess.CompletedProcess[str]:
    command = [os.environ["ATTNKIT"], *map(str, arguments)]
    if max_megabytes:
        command = ["sh", "-c", f'ulimit -v {max_megabytes * 1024} && exec "$@"', "sh", *command]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)


@dataclass
class Verdict:
    status: int
    text: str
    report: dict[str, Any]


def verify(*arguments: object, operation: str = "attention") -> Verdict:
    done = attnkit("verify", operation, *arguments, "--json", "-")
    return Verdict(done.returncode, done.stderr, json.loads(done.stdout) if done.stdout else {})
