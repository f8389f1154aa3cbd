"""PyTorch in float64 judges the CPU reference, forward and backward, on seeded random problems."""

from __future__ import annotations

import math
import random
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

import pytest
import torch
from plain_attention import Rules, Tensors, attend, attnkit, random_inputs, save
from safetensors.torch import load_file


def compute(folder: Path, operation: str, inputs: Tensors, options: list[str]) -> Tensors:
    source, result = save(folder / "in.safetensors", inputs), folder / "out.safetensors"
    done = attnkit("compute", operation, source, "--out", result, "--device", "cpu", *options)
    assert done.returncode == 0, done.stderr
    return load_file(result)


def expect_rounded_once(ours: Tensors, theirs: Tensors) -> None:
    """The reference works in double, so it may differ by the rounding of its output alone."""
    assert ours.keys() == theirs.keys()
    for name, tensor in ours.items():
        kind = torch.finfo(tensor.dtype)
        floor = max(kind.smallest_normal * kind.eps, 1e-12)
        torch.testing.assert_close(
            {name: tensor.double()}, {name: theirs[name]}, rtol=kind.eps * 0.501, atol=floor
        )


def random_rules(chance: random.Random) -> Rules:
    return Rules(
        causal=chance.random() < 0.5,
        offset=chance.choice([None, None, 0, chance.randint(-9, 30)]),
        window=chance.choice([None, (chance.randint(-1, 20), chance.randint(-1, 20))]),
        scale=chance.choice([None, chance.randint(-8, 32) / 32]),
        softcap=chance.choice([None, None, chance.randint(2, 40) / 2]),
    )


def random_problem(chance: random.Random, batch: int, queries: int, keys: int) -> Tensors:
    kv_heads = chance.randint(1, 3)
    heads = kv_heads * chance.randint(1, 4)
    dtype = chance.choice([torch.float32, torch.float32, torch.float16, torch.bfloat16])
    inputs = random_inputs((batch, heads, kv_heads, queries, keys, chance.randint(1, 80)), dtype)
    value_size = chance.randint(1, 80)
    inputs["v"] = torch.randn(batch, kv_heads, keys, value_size).to(dtype)
    inputs["dout"] = torch.randn(batch, heads, queries, value_size).to(dtype)
    if chance.random() < 0.4:
        inputs["sinks"] = 2 * torch.randn(heads)
    if chance.random() < 0.4:
        inputs["alibi_slopes"] = torch.rand(heads) / 2
    return inputs


def random_mask(chance: random.Random, sizes: tuple[int, ...]) -> torch.Tensor:
    shape = [chance.choice([1, size, size]) for size in sizes][chance.randrange(len(sizes)) :]
    visible = torch.rand(shape) < 0.7
    return visible if chance.random() < 0.5 else torch.randn(shape).masked_fill(~visible, -math.inf)


def tokens_first(tensors: Tensors) -> Tensors:
    return {
        n: t.transpose(1, 2) if t.ndim == 4 and "mask" not in n else t for n, t in tensors.items()
    }


@pytest.mark.parametrize("seed", range(80))
def test_attention(tmp_path: Path, seed: int) -> None:
    chance = random.Random(seed)
    batch, queries, keys = chance.randint(1, 3), chance.randint(1, 50), chance.randint(1, 70)
    inputs, rules = random_problem(chance, batch, queries, keys), random_rules(chance)
    if chance.random() < 0.5:
        inputs["mask"] = random_mask(chance, (*inputs["q"].shape[:3], keys))
    if chance.random() < 0.4:
        inputs["kv_lens"] = torch.randint(0, keys + 1, (batch,))
    if seed % 4 == 0:
        del inputs["dout"]
    elif "mask" in inputs:
        rules.mask_gradient = inputs["mask"].is_floating_point()
    if seed % 3 == 0:
        rules.dropout, rules.seed = chance.randint(1, 15) / 16, chance.getrandbits(64)
    expected, layout = attend(inputs, rules), chance.choice(["bhsd", "bshd"])
    if layout == "bshd":
        inputs, expected = tokens_first(inputs), tokens_first(expected)
    options = ["--layout", layout, *rules.options()]
    expect_rounded_once(compute(tmp_path, "attention", inputs, options), expected)


@pytest.mark.parametrize("seed", range(8))
def test_masks_and_keys_as_ggml_has_them(tmp_path: Path, seed: int) -> None:
    chance = random.Random(seed)
    inputs = random_inputs((4, 6, 2, 9, 21, 16))
    shape = (chance.choice([1, 2, 4]), chance.choice([2, 3, 6]), 9, 21)
    inputs["mask"] = torch.randn(shape).masked_fill(torch.rand(shape) < 0.3, -math.inf)
    inputs["mask_factors"] = torch.tensor([0.5, 2, 0, -1, 0.25, 1])
    if seed % 2:
        inputs |= {name: inputs[name][:1] for name in "kv"}
    else:
        inputs["dout"] = torch.randn(inputs["q"].shape)
    rules = replace(random_rules(chance), tiled_mask=True, mask_gradient="dout" in inputs)
    expect_rounded_once(
        compute(tmp_path, "attention", inputs, rules.options()), attend(inputs, rules)
    )


@pytest.mark.parametrize("share", [0.125, 0.5])
def test_dropout_keeps_its_share_without_a_pattern(tmp_path: Path, share: float) -> None:
    """With Q = 0 and V the identity, the output shows which weights were kept."""
    q = torch.zeros(4, 4, 256, 1)
    inputs = {"q": q, "k": q, "v": torch.eye(256).expand(4, 4, -1, -1)}
    seeds = (0, 1, 2, 2**32)
    options = ([f"--dropout={share}", f"--seed={seed}"] for seed in seeds)
    kept = torch.stack([compute(tmp_path, "attention", inputs, one)["out"] > 0 for one in options])
    scores = (kept.double() - (1 - share)) / math.sqrt(share * (1 - share))
    noise = 5 / math.sqrt(scores.numel())
    assert abs(scores.mean()) < noise
    for axis in range(scores.ndim):
        for shift in (1, 3) if scores.shape[axis] == 4 else (1, 2, 3, 16, 64):
            assert abs((scores * scores.roll(shift, axis)).mean()) < noise, (axis, shift)
    corners = scores * scores.roll(1, -1)
    assert abs((corners * corners.roll(1, -2)).mean()) < noise


@pytest.mark.parametrize("seed", range(15))
def test_packed_attention(tmp_path: Path, seed: int) -> None:
    chance = random.Random(seed)
    q_starts, k_starts = ([0, *accumulate(chance.choices(range(1, 25), k=3))] for _ in range(2))
    inputs, rules = random_problem(chance, 1, q_starts[-1], k_starts[-1]), random_rules(chance)
    starts = {"q": q_starts, "dout": q_starts, "k": k_starts, "v": k_starts}
    parts = []
    for index in range(3):
        rows = {name: inputs[name][:, :, at[index] : at[index + 1]] for name, at in starts.items()}
        parts.append(attend({**inputs, **rows}, rules))
    joined = {
        name: torch.stack([part[name] for part in parts]).sum(0)
        if name == "dsinks"
        else torch.cat([part[name] for part in parts], 2)
        for name in parts[0]
    }
    packed, expected = (
        {name: t[0] if t.ndim > 1 else t for name, t in tokens_first(tensors).items()}
        for tensors in (inputs, joined)
    )
    packed.update(cu_seqlens_q=torch.tensor(q_starts), cu_seqlens_k=torch.tensor(k_starts))
    options = ["--layout", "thd", *rules.options()]
    expect_rounded_once(compute(tmp_path, "attention", packed, options), expected)


@pytest.mark.parametrize("seed", range(10))
def test_pytorchs_own_function(tmp_path: Path, seed: int) -> None:
    """Here no formula is ours, so the conventions are judged too."""
    chance = random.Random(seed)
    inputs = random_problem(chance, 2, chance.randint(1, 50), chance.randint(1, 70))
    inputs = {name: inputs[name] for name in ("q", "k", "v", "dout")}
    causal = seed % 2 == 0
    if not causal:
        inputs["mask"] = torch.rand(inputs["q"].shape[2], inputs["k"].shape[2]) < 0.7
    q, k, v = (inputs[name].double().requires_grad_() for name in "qkv")
    out = torch.nn.functional.scaled_dot_product_attention(
        q, k, v, inputs.get("mask"), is_causal=causal, enable_gqa=True
    )
    dq, dk, dv = torch.autograd.grad(out, (q, k, v), inputs["dout"].double())
    ours = compute(tmp_path, "attention", inputs, Rules(causal, offset=0).options())
    del ours["lse"]
    expect_rounded_once(ours, {"out": out.detach(), "dq": dq, "dk": dk, "dv": dv})


@pytest.mark.parametrize("seed", range(12))
def test_softmax(tmp_path: Path, seed: int) -> None:
    chance = random.Random(seed)
    torch.manual_seed(seed)
    shape = [chance.randint(1, 4) for _ in range(seed % 4)] + [chance.randint(1, 900)]
    inputs = {"x": 3 * torch.randn(shape), "dout": torch.randn(shape), "mask": torch.randn(shape)}
    scale = chance.randint(1, 16) / 8
    x = inputs["x"].double().requires_grad_()
    operation, function = (
        ("softmax", torch.softmax) if seed < 6 else ("log-softmax", torch.log_softmax)
    )
    out = function(x * scale + inputs["mask"], -1)
    (dx,) = torch.autograd.grad(out, x, inputs["dout"].double())
    ours = compute(tmp_path, operation, inputs, [f"--scale={scale}"])
    expect_rounded_once(ours, {"out": out.detach(), "dx": dx})
