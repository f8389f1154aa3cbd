"""`attnkit model --kernel` calls right only what a kernel really took and got right."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

KERNELS = """
import numpy as np

def takes_masks(q, k, v, attn_mask=None, is_causal=False):
    k, v = (np.repeat(x.astype(float), q.shape[1] // k.shape[1], 1) for x in (k, v))
    scores = q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1])
    scores += 0 if attn_mask is None else attn_mask
    if is_causal:
        scores = np.where(np.tri(q.shape[2], k.shape[2], dtype=bool), scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return (weights @ v / weights.sum(-1, keepdims=True)).astype(q.dtype)

def only_top_left(q, k, v, is_causal=False):
    return takes_masks(q, k, v, None, is_causal)

def ignores_masks(q, k, v, attn_mask=None, is_causal=False):
    return takes_masks(q, k, v, None, is_causal)
"""
MODEL = "--layers 2 --heads 4 --kv-heads 2 --head-size 32 --context 64 --repeats 3 --json -"


@pytest.mark.parametrize(
    ("name", "status", "prompt"),
    [("takes_masks", 0, "pass"), ("only_top_left", 3, "skip"), ("ignores_masks", 1, "fail")],
)
def test_a_kernel_is_judged_on_the_models_calls(name, status, prompt, tmp_path):
    (tmp_path / "mine.py").write_text(KERNELS)
    command = [os.environ["ATTNKIT"], "model", *MODEL.split(), "--kernel", f"mine.py:{name}"]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        command, cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == status, done.stderr
    device = json.loads(done.stdout)["devices"][0]
    types = {row["type"]: row for row in device["cache_types"]}
    assert (types["f16"]["prompt"], types["f16"]["generation"]) == (prompt, "pass")
    assert types["q8_0"]["generation"] == "skip"
    assert device["cache_type"] == ("f16" if status == 0 else None)
