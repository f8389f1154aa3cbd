"""The CPU benchmark gives both sides the same work."""

import runpy
from pathlib import Path

import torch

SCRIPT = Path(__file__).resolve().parents[3] / "scripts/cpu_benchmark.py"


def test_both_sides_give_the_same_gradients() -> None:
    script = runpy.run_path(str(SCRIPT))
    case = script["Case"]("", (1, 4, 40, 64), kv_heads=2, keys=50, backward=True, bias=True)
    ours, theirs = map(script["prepare"](case), script["CONTENDERS"])
    assert [one.shape[1:3] for one in ours] == [(4, 40), (2, 50), (2, 50), (4, 40)]
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
