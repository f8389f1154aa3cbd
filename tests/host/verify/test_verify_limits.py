"""Honest kernels pass `attnkit verify`, and so do the answers that `check --export` writes."""

from __future__ import annotations

import json
from pathlib import Path

import pytest
import torch
from plain_attention import Tensors, attend, attnkit, random_inputs, save, verify

NARROW = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=["f16", "bf16"])


@NARROW
def test_the_lse_of_pytorchs_kernel_passes(tmp_path: Path, dtype: torch.dtype) -> None:
    inputs = random_inputs((1, 2, 2, 192, 192, 64), dtype)
    out, lse = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(*inputs.values())
    found = verify(save(tmp_path / "dump.safetensors", {**inputs, "out": out, "lse": lse}))
    assert found.status == 0, found.text


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_narrow_accumulator_gets_no_advice_that_hides_it(
    tmp_path: Path, dtype: torch.dtype
) -> None:
    inputs = random_inputs((1, 1, 1, 20, 4096, 64), dtype)
    inputs["v"] += 1
    q, k, v = (tensor.float() for tensor in inputs.values())
    top, total, out = torch.tensor(-1e30), 0, torch.zeros_like(q)
    for keys, values in zip(k.split(32, 2), v.split(32, 2), strict=True):
        scores = q @ keys.mT / 8
        old, top = top, scores.amax(-1, keepdim=True).maximum(top)
        weights, rescale = (scores - top).exp(), (old - top).exp()
        total = total * rescale + weights.sum(-1, keepdim=True)
        out = (out * rescale + weights @ values).half().float()
    found = verify(save(tmp_path / "dump.safetensors", {**inputs, "out": (out / total).to(dtype)}))
    assert (found.report["causes"][0]["kinds"], found.report["causes"][0]["with"]) == (
        ["accumulator"],
        None,
    )


def fused_kernel(inputs: Tensors) -> Tensors:
    """Rounds wherever a fused GPU kernel may. There is one KV head."""
    dtype = inputs["q"].dtype
    q, k, v, dout = (inputs[name].float() for name in ("q", "k", "v", "dout"))
    scale = q.shape[-1] ** -0.5
    scores = q @ k.mT * scale
    weights = (scores - scores.amax(-1, keepdim=True)).exp().to(dtype).float()
    out = (weights @ v / weights.sum(-1, keepdim=True)).to(dtype)
    lse = scores.logsumexp(-1, keepdim=True)
    p = (scores - lse).exp().to(dtype).float()
    ds = (p * (dout @ v.mT - (dout * out).sum(-1, keepdim=True)) * scale).to(dtype).float()
    dk, dv = ((share.to(dtype).sum(1, keepdim=True)) for share in (ds.mT @ q, p.mT @ dout))
    return {"out": out, "lse": lse, "dq": (ds @ k).to(dtype), "dk": dk, "dv": dv}


@NARROW
@pytest.mark.parametrize(("queries", "keys"), [(1, 2), (3, 300), (100, 3), (90, 130)])
@pytest.mark.parametrize("dout_size", [1, 1e-4])
def test_every_usual_rounding_passes(
    tmp_path: Path, dtype: torch.dtype, queries: int, keys: int, dout_size: float
) -> None:
    inputs = random_inputs((8, 2, 1, queries, keys, 64), dtype)
    inputs["dout"] = torch.randn_like(inputs["q"]) * dout_size
    found = verify(save(tmp_path / "dump.safetensors", {**inputs, **fused_kernel(inputs)}))
    assert found.status == 0, found.text


@pytest.mark.parametrize(
    ("dtype", "error"), [(torch.float32, 2e-4), (torch.float16, 4e-3), (torch.bfloat16, 3e-2)]
)
def test_the_limit_suits_the_type(tmp_path: Path, dtype: torch.dtype, error: float) -> None:
    inputs = random_inputs(dtype=dtype)
    out = attend(inputs)["out"]
    out[0, 0, 0, 0] += error
    found = verify(save(tmp_path / "dump.safetensors", {**inputs, "out": out.to(dtype)}))
    assert found.report["cases"][0]["wrong_elements"] == 1


@NARROW
def test_16_bit_kernels_in_wider_files(tmp_path: Path, dtype: torch.dtype) -> None:
    wide = random_inputs((1, 2, 2, 30, 50, 64))
    narrow = {name: tensor.to(dtype) for name, tensor in wide.items()}
    q, k, v = narrow.values()
    out = torch.nn.functional.scaled_dot_product_attention(q, k, v)
    path = tmp_path / "dump.safetensors"
    assert verify(save(path, {**wide, "out": out})).status == 0
    assert verify(save(path, {**wide, "out": attend(wide)["out"].to(dtype)})).status == 0
    assert verify(save(path, {**wide, "out": out.float()})).status == 1
    found = verify(save(path, {name: t.float() for name, t in {**narrow, "out": out}.items()}))
    assert (found.status, "judged as a kernel in" in found.text) == (0, True)
    assert verify(path, "--dtype", "f32").status == 1


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("operation", ["softmax", "log-softmax"])
def test_pytorchs_softmax_passes(tmp_path: Path, dtype: torch.dtype, operation: str) -> None:
    torch.manual_seed(0)
    x, dout = (3 * torch.randn(7, 500)).to(dtype).requires_grad_(), torch.randn(7, 500).to(dtype)
    out = x.softmax(-1) if operation == "softmax" else x.log_softmax(-1)
    (dx,) = torch.autograd.grad(out, x, dout)
    path = save(tmp_path / "dump.safetensors", {"x": x, "dout": dout, "out": out, "dx": dx})
    found = verify(path, operation=operation)
    assert found.status == 0, found.text


def test_exported_answers_pass(tmp_path: Path) -> None:
    folder = tmp_path / "hard casés"
    done = attnkit("check", "--export", folder)
    assert done.returncode == 0, done.stderr
    index = json.loads((folder / "cases.json").read_text())
    listed = {case["name"] for case in index["cases"] + index["skipped"]}
    assert listed == set(attnkit("check", "--list").stdout.split())
    assert len(index["cases"]) > 100
    for case in index["cases"]:
        place = folder / case["name"]
        assert (place / "options.txt").read_text() == case["options"] + "\n"
        files = place / "inputs.safetensors", place / "answers.safetensors"
        found = verify(*files, *case["options"].split(), operation=case["operation"])
        assert found.status == 0, f"{case['name']}: {found.text}"
    assert attnkit("check", "--export", folder, "--device", "vulkan").returncode == 2


def test_linear_attention_and_its_two_states(tmp_path: Path) -> None:
    inputs = {**random_inputs((1, 2, 2, 30, 30, 16)), "state": torch.randn(1, 2, 16, 16)}
    q, k = (torch.nn.functional.elu(inputs[name] + 0.5) + 1 for name in "qk")
    weights = (q @ k.mT).tril()
    out = (weights @ inputs["v"] + q @ inputs["state"]) / weights.sum(-1, keepdim=True)
    results = {"out": out, "state": inputs["state"] + k.mT @ inputs["v"]}
    paths = save(tmp_path / "in.safetensors", inputs), save(tmp_path / "out.safetensors", results)
    found = verify(*paths, "--shift=0.5", operation="linear-attention")
    assert (found.status, [case["name"] for case in found.report["cases"]]) == (0, ["out", "state"])
    assert verify(*paths, operation="linear-attention").status == 1
    found = verify(save(paths[0], {**inputs, **results}), operation="linear-attention")
    assert (found.status, "final_state" in found.text) == (1, True)


def test_cross_entropy(tmp_path: Path) -> None:
    torch.manual_seed(0)
    logits, labels = torch.randn(9, 700, requires_grad=True), torch.randint(700, (9,))
    loss = torch.nn.functional.cross_entropy(logits, labels)
    (gradient,) = torch.autograd.grad(loss, logits)
    tensors = {"logits": logits, "labels": labels, "loss": loss, "logits.grad": gradient}
    path = save(tmp_path / "dump.safetensors", tensors)
    assert verify(path, operation="cross-entropy").status == 0
    assert verify(path, "--chunk=4", operation="cross-entropy").status == 0
    found = verify(save(path, {**tensors, "loss": loss * 9}), operation="cross-entropy")
    assert (found.status, "loss is 9 times" in found.text) == (1, True)
    assert verify(path, operation="sample").status == 2
