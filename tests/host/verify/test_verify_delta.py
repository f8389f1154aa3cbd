"""`verify` and `compute` on the delta rule, against a recurrence that shares nothing with them."""

import pytest
import torch
from plain_attention import attnkit, save, verify
from plain_delta import random_inputs, recur
from safetensors.torch import load_file

DTYPES = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=["f32", "bf16"])


def judge(folder, inputs, results, *options):
    tensors = {**inputs, "out": results[0], "final_state": results[1]}
    path = save(folder / "dump.safetensors", tensors)
    return verify(path, "--layout", "bshd", *options, operation="delta-rule")


def transposed(inputs):
    out, state = recur(**inputs | {"initial_state": inputs["initial_state"].mT})
    return out, state.mT


def tiled(inputs):
    return recur(**inputs | {name: inputs[name].repeat(1, 1, 2, 1) for name in "qk"})


FAULTS = {
    "transposed": (transposed, "transposed-state", "with --transposed-state"),
    "read-transposed": (
        lambda given: recur(**given | {"initial_state": given["initial_state"].mT}),
        "transposed-state",
        "that goes in",
    ),
    "left-transposed": (
        lambda given: (recur(**given)[0], recur(**given)[1].mT),
        "transposed-state",
        "that comes out",
    ),
    "tiled": (tiled, "head-order", "with --tiled-heads"),
    "exp-twice": (
        lambda given: recur(**given | {"g": given["g"].exp()}),
        "gate",
        "given as exp(g)",
    ),
    "no-gate": (lambda given: recur(**given | {"g": given["g"] * 0}), "gate", "gate is ignored"),
    "no-beta": (lambda given: recur(**given | {"beta": None}), "ignored-input", "beta is ignored"),
}


@DTYPES
@pytest.mark.parametrize("fault", FAULTS)
def test_a_usual_fault_is_named(tmp_path, dtype, fault):
    kernel, kind, words = FAULTS[fault]
    inputs = random_inputs(dtype, length=40)
    found = judge(tmp_path, inputs, kernel(inputs))
    assert found.status == 1, found.text
    assert [cause["kinds"] for cause in found.report["causes"]] == [[kind]], found.text
    assert words in found.text


def test_a_file_with_exp_of_g_is_refused(tmp_path):
    inputs = random_inputs(torch.float32)
    found = judge(tmp_path, inputs | {"g": inputs["g"].exp()}, recur(**inputs))
    assert found.status == 2 and "the gate is given as exp(g)" in found.text


def test_a_gradient_is_refused(tmp_path):
    inputs = random_inputs(torch.float32)
    found = judge(tmp_path, inputs | {"dout": inputs["v"]}, recur(**inputs))
    assert found.status == 2 and "forward only" in found.text


@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-3), (torch.float16, 2e-2)])
def test_the_limit_suits_the_type(tmp_path, dtype, error):
    inputs = random_inputs(dtype)
    out, state = recur(**inputs)
    assert judge(tmp_path, inputs, (out, state)).status == 0
    assert judge(tmp_path, inputs, (out * (1 + error), state)).status == 1


@DTYPES
def test_transformers_chunked_function_passes(tmp_path, dtype):
    from transformers.models.qwen3_5.modeling_qwen3_5 import torch_chunk_gated_delta_rule

    inputs = random_inputs(dtype, key_heads=4)
    inputs["g"][:, :, 0] *= 400
    results = torch_chunk_gated_delta_rule(
        *(inputs[name] for name in ("q", "k", "v", "g", "beta")),
        initial_state=inputs["initial_state"],
        output_final_state=True,
        use_qk_l2norm_in_kernel=True,
    )
    found = judge(tmp_path, inputs, results, "--normalize")
    assert found.status == 0, found.text


def test_compute_takes_channel_gates_and_one_head_without_axes(tmp_path):
    inputs = random_inputs(torch.float32, length=9, heads=1, key_heads=1)
    inputs["g"] = -torch.rand_like(inputs["k"])
    out, state = recur(**inputs)
    bare = {name: x[0, 0] if name == "initial_state" else x[0, :, 0] for name, x in inputs.items()}
    path, result = save(tmp_path / "in.safetensors", bare), tmp_path / "out.safetensors"
    done = attnkit("compute", "delta-rule", path, "--out", result)
    assert done.returncode == 0, done.stderr
    torch.testing.assert_close(load_file(result), {"out": out[0, :, 0], "state": state[0, 0]})
