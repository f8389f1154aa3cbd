"""The peer benchmark gives PyTorch the work that attnkit had, or says that it cannot."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path
from typing import Any

import torch

SCRIPT = Path(__file__).resolve().parents[2] / "scripts/peer_benchmark.py"


def run_script(folder: Path, suite: str, case: str) -> tuple[str, Any]:
    path = folder / "peers.json"
    command = [sys.executable, str(SCRIPT), "--attnkit", os.environ["ATTNKIT"]]
    command += ["--device", "opencl", "--quick", "--repeats", "3"]
    command += ["--json", str(path), "--suite", suite]
    command += ["--", "--repeats", "3", "--filter", f"{suite}/{case}"]
    printed = subprocess.check_output(command, text=True)
    return printed, json.loads(path.read_text())


def test_other_work_gets_no_ratio(tmp_path: Path) -> None:
    printed, saved = run_script(tmp_path, "variations", "boolean-mask")
    assert saved["peers"] == [{"name": "variations/boolean-mask", "ms": {}}]
    assert "variations/boolean-mask: PyTorch has no such call" in printed


def test_the_peer_of_cross_entropy_gives_both_gradients(tmp_path: Path) -> None:
    _, saved = run_script(tmp_path, "cross-entropy", "f16-hidden-8192*")
    assert saved["peers"][0]["ms"]["PyTorch"] > 0

    script = runpy.run_path(str(SCRIPT))
    problem = saved["reports"][0]["cases"][0]["problem"]
    inputs = script["loss_inputs"](problem, "cpu")
    gradients = script["loss_calls"](problem, "cpu")["PyTorch"](inputs)
    assert [one.shape for one in gradients] == [(512, 64), (512, 64)]


def test_packed_sequences_keep_their_lengths(tmp_path: Path) -> None:
    _, saved = run_script(tmp_path, "packed", "400+300-forward")
    assert saved["peers"][0]["ms"]["CPU flash"] > 0

    script = runpy.run_path(str(SCRIPT))
    problem = saved["reports"][0]["cases"][0]["problem"]
    inputs = script["packed_inputs"](problem, "cpu")
    assert inputs[3].tolist() == [0, 40, 70]

    # A causal sequence's first query sees its own key alone.
    outputs = script["packed_calls"](problem, "cpu")["CPU flash"](inputs)
    assert [tuple(out.shape) for out in outputs] == [(1, 6, 40, 256), (1, 6, 30, 256)]
    assert torch.equal(outputs[1][0, :, 0], inputs[2][40].expand(6, 256))

    # Without CUDA, tensors with no data still show that the operator takes these arguments.
    out = script["packed_calls"](problem, "cuda")["FA2"]([one.to("meta") for one in inputs])
    assert out.shape == (70, 6, 256)
