#!/usr/bin/env python3
"""Has `attnkit verify` judge every attention backend that this PyTorch has.

Each backend's output, LSE and gradients are dumped on a few shapes and features. The Markdown table
gives each worst error as a fraction of its limit. Exits with 1 if any is refused, and with 3 if a
backend named by --require ran nothing.
"""

from __future__ import annotations

import argparse
import json
import math
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch.nn.attention import SDPBackend, sdpa_kernel

Tensors = dict[str, torch.Tensor]

DTYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32}
BACKENDS = {
    "cpu": {"math": SDPBackend.MATH, "flash": SDPBackend.FLASH_ATTENTION},
    "cuda": {
        "math": SDPBackend.MATH,
        "flash": SDPBackend.FLASH_ATTENTION,
        "efficient": SDPBackend.EFFICIENT_ATTENTION,
        "cudnn": SDPBackend.CUDNN_ATTENTION,
    },
}
RESULTS = ("out", "lse", "dq", "dk", "dv")


@dataclass(frozen=True)
class Case:
    name: str
    shape: tuple[int, int, int, int, int, int]  # batch, heads, KV heads, queries, keys, head size
    dtypes: str  # cuDNN compiles for each, so most cases have one 16-bit type
    causal: bool = False
    mask: str | None = None
    scale: float | None = None
    dout_size: float = 1.0

    def options(self) -> list[str]:
        causal = ["--causal", "--offset", "0"] if self.causal else []
        return ["--layout", "bhsd", *causal, *(["--scale", str(self.scale)] if self.scale else [])]


CASES = (
    Case("plain", (2, 2, 2, 200, 200, 64), "f16 bf16 f32"),
    Case("causal", (1, 2, 2, 333, 333, 128), "f16 bf16 f32", causal=True),
    Case("grouped heads", (1, 8, 2, 130, 130, 64), "bf16 f32", causal=True),
    Case("few queries, 16 heads on 1", (1, 16, 1, 2, 5, 64), "bf16"),
    Case("boolean mask", (2, 2, 2, 96, 160, 64), "f16 f32", mask="boolean"),
    Case("additive mask", (1, 2, 2, 128, 128, 64), "bf16", mask="additive"),
    Case("peaked, scale 1", (1, 2, 2, 192, 192, 64), "f16 bf16 f32", scale=1.0),
    Case("decoding", (1, 4, 4, 1, 2048, 128), "bf16"),
    Case("long, small dout", (1, 1, 1, 1024, 1024, 64), "f16", causal=True, dout_size=1e-3),
)


def make_inputs(case: Case, dtype: torch.dtype) -> Tensors:
    batch, heads, kv_heads, queries, keys, size = case.shape
    torch.manual_seed(0)
    tensors = {
        "q": torch.randn(batch, heads, queries, size).to(dtype),
        "k": torch.randn(batch, kv_heads, keys, size).to(dtype),
        "v": torch.randn(batch, kv_heads, keys, size).to(dtype),
        "dout": (torch.randn(batch, heads, queries, size) * case.dout_size).to(dtype),
    }
    if case.mask == "boolean":
        tensors["mask"] = torch.rand(batch, 1, queries, keys) < 0.6
    elif case.mask == "additive":
        tensors["mask"] = (2 * torch.randn(1, heads, queries, keys)).to(dtype)
    return tensors


def saved_lse(out: torch.Tensor) -> Tensors:
    """The LSE that a fused kernel keeps for its backward pass, without any padding."""
    for name in ("_saved_logsumexp", "_saved_log_sumexp"):
        if hasattr(out.grad_fn, name):
            batch, heads, queries, _ = out.shape
            return {"lse": getattr(out.grad_fn, name).reshape(batch, heads, -1)[..., :queries]}
    return {}


def run_backend(case: Case, inputs: Tensors, backend: SDPBackend, device: str) -> Tensors | None:
    """None when the backend does not serve the case."""
    q, k, v = (inputs[name].to(device, copy=True).requires_grad_() for name in "qkv")
    try:
        with sdpa_kernel(backend), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            out = torch.nn.functional.scaled_dot_product_attention(
                q,
                k,
                v,
                attn_mask=inputs["mask"].to(device) if case.mask else None,
                is_causal=case.causal,
                scale=case.scale,
                enable_gqa=q.shape[1] != k.shape[1],
            )
    except RuntimeError as error:
        if "No available kernel" in str(error) or "No viable backend" in str(error):
            return None
        raise
    results = {"out": out, **saved_lse(out)}
    gradients = torch.autograd.grad(out, (q, k, v), inputs["dout"].to(device))
    results.update(zip(("dq", "dk", "dv"), gradients, strict=True))
    return {name: tensor.detach().cpu().contiguous() for name, tensor in results.items()}


def verify(command: str, path: Path, case: Case) -> subprocess.CompletedProcess[str]:
    arguments = [command, "verify", "attention", str(path), *case.options(), "--json", "-"]
    return subprocess.run(arguments, capture_output=True, text=True, check=False)


def dumps(device: str, folder: Path) -> Iterator[tuple[str, Case, str, Path | str]]:
    """Yields each backend, case and type, with the dump or the reason that there is none."""
    for backend_name, backend in BACKENDS[device].items():
        for number, case in enumerate(CASES):
            for dtype in case.dtypes.split():
                inputs = make_inputs(case, DTYPES[dtype])
                path = folder / f"{backend_name}-{number}-{dtype}.safetensors"
                try:
                    results = run_backend(case, inputs, backend, device)
                except RuntimeError as error:
                    yield backend_name, case, dtype, str(error).splitlines()[0]
                    continue
                if results:
                    save_file({**inputs, **results}, path)
                    yield backend_name, case, dtype, path


def describe(done: subprocess.CompletedProcess[str]) -> list[str]:
    cases = json.loads(done.stdout)["cases"] if done.stdout else []
    fractions = {
        case["name"]: math.inf if case["limit_fraction"] is None else case["limit_fraction"]
        for case in cases
    }
    cells = [f"{fractions[name]:.3f}" if name in fractions else "" for name in RESULTS]
    return [*cells, "FAIL" if done.returncode else "pass"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", help="the path of attnkit")
    parser.add_argument(
        "--device", choices=list(BACKENDS), default="cuda" if torch.cuda.is_available() else "cpu"
    )
    parser.add_argument("--require", nargs="*", default=[], choices=list(BACKENDS["cuda"]))
    arguments = parser.parse_args()
    torch.backends.cuda.matmul.allow_tf32 = False
    device_name = torch.cuda.get_device_name() if arguments.device == "cuda" else "the CPU"
    print(f"PyTorch {torch.__version__} on {device_name}\n")
    print(f"| Backend | Case | Type | {' | '.join(RESULTS)} | Verdict |")
    print("|---" * (len(RESULTS) + 4) + "|")
    jobs: list[tuple[list[str], Future[subprocess.CompletedProcess[str]]]] = []
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(4) as pool:
        for backend, case, dtype, dump in dumps(arguments.device, Path(folder)):
            if isinstance(dump, Path):
                job = pool.submit(verify, arguments.command, dump, case)
                jobs.append(([backend, case.name, dtype], job))
            else:
                print(f"PyTorch failed on {backend}, {case.name}, {dtype}: {dump}", file=sys.stderr)
    for label, job in jobs:
        print(f"| {' | '.join(label + describe(job.result()))} |")
    failures = [(label, job.result()) for label, job in jobs if job.result().returncode]
    for label, done in failures:
        print(f"\n{', '.join(label)}:\n{done.stderr}")
    missing = set(arguments.require or ["math"]) - {label[0] for label, _ in jobs}
    if missing:
        print(f"nothing ran on: {', '.join(sorted(missing))}", file=sys.stderr)
    return 1 if failures else 3 if missing else 0


if __name__ == "__main__":
    sys.exit(main())
