"""Each usual fault is made on purpose, and `attnkit verify` must name it."""

from __future__ import annotations

import math
from pathlib import Path

import pytest
import torch
from plain_attention import Rules, Tensors, Verdict, attend, random_inputs, rounded, save, verify

CAUSAL = Rules(causal=True)
DTYPES = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=["f32", "bf16"])


def judge(folder: Path, inputs: Tensors, results: Tensors, *options: str) -> Verdict:
    tensors = {**inputs, **rounded(results, inputs["q"].dtype)}
    return verify(save(folder / "dump.safetensors", tensors), *options)


def expect_cause(found: Verdict, kind: str, words: str) -> None:
    assert found.status == 1, found.text
    assert [cause["kinds"] for cause in found.report["causes"]] == [kind.split()], found.text
    assert words in found.text
    assert "None of the usual" not in found.text


def with_dout(inputs: Tensors) -> Tensors:
    return {**inputs, "dout": torch.randn_like(inputs["q"])}


# What the user says, what the kernel did, the kind of cause, and the advice.
OPTION_FAULTS = [
    (CAUSAL, Rules(), "causal", "without --causal"),
    (Rules(), CAUSAL, "causal", "with --causal\n"),
    (Rules(), Rules(True, offset=0), "causal", "with --causal --offset 0"),
    (CAUSAL, Rules(True, offset=0), "alignment", "with --offset 0"),
    (Rules(True, offset=0), CAUSAL, "alignment", "without --offset"),
    (CAUSAL, Rules(True, offset=36), "alignment", "with --offset 36"),
    (Rules(True, window=(16, -1)), Rules(True, window=(15, -1)), "window", "--window 15,-1"),
    (Rules(True, window=(16, -1)), Rules(True, window=(17, -1)), "window", "--window 17,-1"),
    (Rules(window=(8, 8)), Rules(window=(8, 7)), "window", "--window 8,7"),
    (Rules(window=(8, 8)), Rules(window=(7, 7)), "window", "off by one"),
    (Rules(window=(8, 8)), Rules(), "window", "without --window"),
    (CAUSAL, Rules(True, window=(50, -1)), "window", "with --window 50,-1"),
    (Rules(), Rules(scale=1), "scale", "with --scale 1\n"),
    (Rules(), Rules(scale=1 / 32), "scale", "applied twice"),
    (Rules(scale=0.5), Rules(), "scale", "the default one"),
    (Rules(), Rules(scale=math.log(2) / math.sqrt(32)), "scale", "lacks log2(e)"),
    (Rules(softcap=2), Rules(), "softcap", "without --softcap"),
    (Rules(), Rules(True, scale=1), "causal scale", "with --causal --scale 1"),
]


@DTYPES
@pytest.mark.parametrize(("said", "done", "kind", "advice"), OPTION_FAULTS)
def test_an_option_would_match(
    tmp_path: Path, dtype: torch.dtype, said: Rules, done: Rules, kind: str, advice: str
) -> None:
    inputs = with_dout(random_inputs(dtype=dtype))
    results = attend(inputs, done)
    found = judge(tmp_path, inputs, results, *said.options())
    expect_cause(found, kind, advice)
    cause = found.report["causes"][0]
    added = (cause["with"] or "").split()
    dropped = added + (cause["without"] or "").split()
    kept = [word for word in said.options() if word.split("=")[0] not in dropped]
    assert judge(tmp_path, inputs, results, *kept, *added).status == 0


@DTYPES
def test_other_head_mapping(tmp_path: Path, dtype: torch.dtype) -> None:
    inputs = with_dout(random_inputs((2, 6, 2, 20, 33, 16), dtype))
    inputs.update(mask=torch.randn(6, 20, 33), sinks=torch.randn(6))
    results = attend({**inputs, **{name: inputs[name].repeat(1, 3, 1, 1) for name in "kv"}})
    for name in ("dk", "dv"):
        results[name] = results[name].unflatten(1, (3, 2)).sum(1)
    expect_cause(judge(tmp_path, inputs, results), "head-mapping", "h % 2")


@DTYPES
def test_masks(tmp_path: Path, dtype: torch.dtype) -> None:
    inputs = random_inputs(dtype=dtype)
    keep = torch.rand(2, 1, 40, 77) < 0.5
    additive = torch.zeros(keep.shape).masked_fill(~keep, torch.finfo(torch.float32).min)
    for said, done, kind, words in [
        (keep, ~keep, "mask", "inverted"),
        (additive, ~keep, "mask", "inverted"),
        (keep, keep.float(), "mask", "added to the scores"),
        (keep.float(), keep, "mask", "used as boolean"),
        (keep, keep | True, "ignored-input", "mask is ignored"),
    ]:
        results = attend({**inputs, "mask": done})
        expect_cause(judge(tmp_path, {**inputs, "mask": said}, results), kind, words)


@pytest.mark.parametrize("name", ["kv_lens", "sinks", "alibi_slopes"])
def test_ignored_input(tmp_path: Path, name: str) -> None:
    inputs = random_inputs()
    extra = torch.tensor([50, 9]) if name == "kv_lens" else torch.rand(4)
    found = judge(tmp_path, {**inputs, name: extra}, attend(inputs))
    expect_cause(found, "ignored-input", f"{name} is ignored")


@DTYPES
def test_swapped_layout(tmp_path: Path, dtype: torch.dtype) -> None:
    inputs = random_inputs((2, 4, 4, 24, 24, 16), dtype)
    results = attend(inputs, CAUSAL)
    swapped = {name: tensor.transpose(1, 2) for name, tensor in inputs.items()}
    out = results["out"].transpose(1, 2)
    found = judge(tmp_path, swapped, {**results, "out": out}, "--causal")
    expect_cause(found, "layout", "with --layout bshd")
    expect_cause(judge(tmp_path, swapped, {"out": out}), "layout causal", "--layout bshd --causal")
    found = judge(tmp_path, inputs, {"out": out.reshape(2, 4, 24, 16)}, "--causal")
    expect_cause(found, "layout", "out is written as bshd")
    lse = results["lse"].mT.reshape(2, 4, 24)
    expect_cause(judge(tmp_path, inputs, {"lse": lse}, "--causal"), "layout", "LSE is swapped")
    misread = {name: t.view(2, 24, 4, 16).transpose(1, 2) for name, t in inputs.items()}
    expect_cause(judge(tmp_path, inputs, attend(misread)), "layout", "inputs are read as bshd")


def test_swapped_output_of_a_square_shape(tmp_path: Path) -> None:
    inputs = random_inputs((1, 8, 8, 8, 8, 16))
    results = {"out": attend(inputs)["out"].transpose(1, 2)}
    expect_cause(judge(tmp_path, inputs, results), "layout", "with --out-layout bshd")
    assert judge(tmp_path, inputs, results, "--out-layout", "bshd").status == 0


@DTYPES
def test_base_2_lse(tmp_path: Path, dtype: torch.dtype) -> None:
    inputs = random_inputs(dtype=dtype)
    results = attend(inputs, CAUSAL)
    results["lse"] /= math.log(2)
    expect_cause(judge(tmp_path, inputs, results, "--causal"), "lse-base", "base-2")
    causes = judge(tmp_path, inputs, results).report["causes"]
    assert [(cause["kinds"], cause["explains"]) for cause in causes] == [
        (["causal"], ["out"]),
        (["lse-base"], ["lse"]),
    ]


@DTYPES
@pytest.mark.parametrize(("keys", "kept"), [(77, 64), (256, 192), (129, 128), (1000, 992)])
@pytest.mark.parametrize("causal", [False, True])
def test_dropped_last_tile(
    tmp_path: Path, dtype: torch.dtype, keys: int, kept: int, causal: bool
) -> None:
    inputs = random_inputs((1, 2, 2, 70, keys, 32), dtype)
    results = attend({**inputs, "mask": torch.arange(keys) < kept}, Rules(causal))
    found = judge(tmp_path, inputs, results, *Rules(causal).options())
    expect_cause(found, "last-tile", "last tile is dropped")


def test_unwritten_last_queries(tmp_path: Path) -> None:
    inputs = random_inputs()
    out = attend(inputs)["out"]
    out[:, :, 32:] = 0
    found = judge(tmp_path, inputs, {"out": out})
    expect_cause(found, "last-tile", "before query 32")
    assert found.report["cases"][0]["clusters"]["query"] == "32-39 of 40"


@DTYPES
def test_gradients_alone_are_wrong(tmp_path: Path, dtype: torch.dtype) -> None:
    inputs = with_dout(random_inputs(dtype=dtype))
    right = attend(inputs, CAUSAL)
    for wrong, kind, words in [
        ({"dq": right["dq"] * math.sqrt(32)}, "factor", "the scale is missing"),
        ({"dv": right["dv"] / 2}, "factor", "averaged instead of summed"),
        ({"dk": attend(inputs)["dk"]}, "causal", "dk would match without --causal"),
    ]:
        expect_cause(judge(tmp_path, inputs, {**right, **wrong}, "--causal"), kind, words)


def test_tf32_is_not_f32(tmp_path: Path) -> None:
    inputs = random_inputs()
    tf32 = {
        name: ((tensor.view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)
        for name, tensor in inputs.items()
    }
    expect_cause(judge(tmp_path, inputs, attend(tf32)), "precision", "tf32")


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_scores_in_16_bits(tmp_path: Path, dtype: torch.dtype) -> None:
    inputs = with_dout(random_inputs((1, 2, 2, 64, 64, 64), dtype))
    q, k, v = (inputs[name].clone().requires_grad_() for name in "qkv")
    out = (q @ k.mT * 0.75).softmax(-1) @ v
    dq, dk, dv = torch.autograd.grad(out, (q, k, v), inputs["dout"])
    found = judge(tmp_path, inputs, {"out": out, "dq": dq, "dk": dk, "dv": dv}, "--scale=0.75")
    expect_cause(found, "precision", "with --rounded-scores")


def test_rows_with_no_visible_key(tmp_path: Path) -> None:
    inputs = random_inputs((1, 2, 2, 20, 11, 16))
    results = attend(inputs, CAUSAL)
    results["lse"][:, :, :9] = math.inf
    assert judge(tmp_path, inputs, results, "--causal").status == 0
    results["out"][:, :, :9] = math.nan
    expect_cause(judge(tmp_path, inputs, results, "--causal"), "empty-rows", "no visible key")


def test_what_is_not_finite(tmp_path: Path) -> None:
    inputs = random_inputs()
    out = attend(inputs)["out"]
    out[1, 2, 5] = math.inf
    expect_cause(judge(tmp_path, inputs, {"out": out}), "not-finite", "overflow")
    inputs["q"][0, 0, 0, 0] = math.nan
    expect_cause(judge(tmp_path, inputs, attend(inputs)), "inputs", "inputs hold NaN")


@pytest.mark.parametrize("error", [0.25, 3e-4])
def test_one_wrong_element_gets_no_invented_cause(tmp_path: Path, error: float) -> None:
    inputs = random_inputs()
    out = attend(inputs, Rules(True, window=(9, -1)))["out"]
    out[1, 2, 33, 4] += error
    tensors = {name: t.transpose(1, 2) for name, t in {**inputs, "out": out.float()}.items()}
    path = save(tmp_path / "dump.safetensors", tensors)
    found = verify(path, "--layout=bshd", "--causal", "--window=9,-1")
    assert (found.status, found.report["causes"]) == (1, [])
    assert "worst element: out(1, 33, 2, 4)" in found.text
    assert "batch: 1 of 2; head: 2 of 4; query: 33 of 40; column: 4 of 32" in found.text


def test_softmax(tmp_path: Path) -> None:
    torch.manual_seed(0)
    x, keep = torch.randn(5, 300), torch.rand(300) < 0.5
    for out, kind, words in [
        (x.masked_fill(~keep, -math.inf).softmax(-1), "scale", "with --scale 1"),
        ((x / 2).masked_fill(keep, -math.inf).softmax(-1), "mask", "inverted"),
        ((x / 2).masked_fill(~keep, -math.inf).log_softmax(-1), "operation", "log-softmax"),
    ]:
        path = save(tmp_path / "dump.safetensors", {"x": x, "mask": keep, "out": out})
        expect_cause(verify(path, "--scale=0.5", operation="softmax"), kind, words)
