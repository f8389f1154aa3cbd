#!/usr/bin/env python3
"""Times attnkit and PyTorch on the same shapes, and prints the ratios as Markdown.

`attnkit bench` runs first. Its report gives the shapes, and how many copies of the inputs to
rotate. A ratio is the peer's time over attnkit's, so above 1 attnkit is faster.
Options after `--` go to `attnkit bench`.
"""

from __future__ import annotations

import argparse
import importlib.util
import itertools
import json
import math
import shutil
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

try:
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.nn.attention.bias import causal_lower_right
except ImportError as missing:
    sys.exit(f"the peer benchmark needs PyTorch 2.5 or later: {missing}")

Record = dict[str, Any]
Inputs = tuple[Any, ...]
Call = Callable[[Inputs], Any]

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
SDPA_BACKENDS = {
    "cuda": {"FA2": SDPBackend.FLASH_ATTENTION, "cuDNN": SDPBackend.CUDNN_ATTENTION},
    "cpu": {"CPU flash": SDPBackend.FLASH_ATTENTION},
}
SAMPLE_MS = 5.0
MAX_CALLS_PER_SAMPLE = 1024
WARM_SECONDS = {"cuda": 0.7, "cpu": 0.1}


# ---- What PyTorch runs for each operation ----


def random_tensor(problem: Record, device: str, *sizes: int) -> torch.Tensor:
    return torch.randn(sizes, dtype=DTYPES[problem["dtype"]], device=device)


def attention_inputs(problem: Record, device: str) -> Inputs:
    """PyTorch has no quantised cache and no mixed types, so K and V have the type of Q."""

    def heads(count: int, length: int, size: int) -> torch.Tensor:
        batch = problem["batch"]
        if problem["layout"] == "bhsd":
            return random_tensor(problem, device, batch, count, length, size)
        return random_tensor(problem, device, batch, length, count, size).transpose(1, 2)

    cache = (problem["kv_heads"], problem["kv_len"])
    return (
        heads(problem["heads"], problem["q_len"], problem["head_size"]),
        heads(*cache, problem["head_size"]),
        heads(*cache, problem["value_head_size"]),
    )


def as_pytorch_takes_it(case: Record) -> Record:
    """A model's mask is causal, so the peer gets the flag, and 16 bits for a Q that is rounded."""
    problem = dict(case["problem"])
    if case["name"].startswith("models/") and problem["mask_dtype"]:
        problem.update(mask_dtype=None, causal=True)
    if problem.get("round_q"):
        problem["dtype"] = "bf16" if problem["k_dtype"] == "bf16" else "f16"
    return problem


def is_plain(problem: Record) -> bool:
    """Whether PyTorch can be given the same work."""
    options = ("offset", "window_left", "window_right", "softcap", "mask_dtype")
    return (
        all(problem[key] is None for key in options)
        and not (problem["alibi"] or problem["sinks"])
        and all(length == problem["kv_len"] for length in problem["kv_lens"] or [])
    )


def window_calls(problem: Record, device: str) -> dict[str, Call]:
    """Only FlashAttention-2's own operator takes a window."""
    if device == "cpu" or not is_plain({**problem, "window_left": None, "window_right": None}):
        return {}
    lengths = (None, None, problem["q_len"], problem["kv_len"])
    options = {
        "scale": problem["scale"],
        "window_size_left": problem["window_left"],
        "window_size_right": 0 if problem["causal"] else problem["window_right"],
    }

    def call(inputs: Inputs) -> torch.Tensor:
        qkv = (tensor.transpose(1, 2) for tensor in inputs)
        forward = torch.ops.aten._flash_attention_forward
        return forward(*qkv, *lengths, 0.0, problem["causal"], False, **options)[0]

    return {"FA2": call}


def attention_calls(problem: Record, device: str) -> dict[str, Call]:
    if not is_plain(problem):
        return window_calls(problem, device)
    options = {
        "enable_gqa": problem["heads"] != problem["kv_heads"],
        "scale": problem["scale"],
    }
    if problem["causal"] and problem["q_len"] == problem["kv_len"]:
        options["is_causal"] = True
    elif problem["causal"] and problem["q_len"] > 1:
        options["attn_mask"] = causal_lower_right(problem["q_len"], problem["kv_len"])

    def through(backend: SDPBackend) -> Call:
        def call(inputs: Inputs) -> torch.Tensor:
            with sdpa_kernel(backend):
                return torch.nn.functional.scaled_dot_product_attention(*inputs, **options)

        return call

    def efficiently(inputs: Inputs) -> torch.Tensor:
        """That kernel takes no groups, but one head of keys can be expanded for nothing."""
        q, k, v = inputs
        k, v = (tensor.expand(-1, q.shape[1], -1, -1) for tensor in (k, v))
        with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
            ungrouped = {**options, "enable_gqa": False}
            return torch.nn.functional.scaled_dot_product_attention(q, k, v, **ungrouped)

    calls = {name: through(backend) for name, backend in SDPA_BACKENDS[device].items()}
    sizes = {problem["head_size"], problem["value_head_size"]}
    if device == "cuda" and (len(sizes) > 1 or max(sizes) > 256 or problem["dtype"] == "f32"):
        del calls["FA2"]
        calls["efficient"] = efficiently
    return calls


def packed_inputs(problem: Record, device: str) -> Inputs:
    starts = [0, *itertools.accumulate(problem["q_lens"])]
    counts = (problem["heads"], problem["kv_heads"], problem["kv_heads"])
    qkv = [random_tensor(problem, device, starts[-1], n, problem["head_size"]) for n in counts]
    return (*qkv, torch.tensor(starts, dtype=torch.int32, device=device))


def packed_calls(problem: Record, device: str) -> dict[str, Call]:
    """FlashAttention-2 takes packed sequences in one call. The CPU takes them one by one."""
    if not is_plain(problem):
        return {}
    lengths, causal, scale = problem["q_lens"], problem["causal"], problem["scale"]

    def at_once(inputs: Inputs) -> torch.Tensor:
        *qkv, starts = inputs
        return torch.ops.aten._flash_attention_forward(
            *qkv, starts, starts, max(lengths), max(lengths), 0.0, causal, False, scale=scale
        )[0]

    def one_by_one(inputs: Inputs) -> list[torch.Tensor]:
        parts = [tensor.transpose(0, 1)[None].split(lengths, dim=2) for tensor in inputs[:3]]
        return [
            torch.nn.functional.scaled_dot_product_attention(
                q, k, v, is_causal=causal, scale=scale, enable_gqa=True
            )
            for q, k, v in zip(*parts, strict=True)
        ]

    return {"CPU flash": one_by_one} if device == "cpu" else {"FA2": at_once}


def backward_inputs(problem: Record, device: str) -> Inputs:
    """The arguments of the flash kernel's backward operator, after one forward call."""
    qkv = attention_inputs(problem, device)
    causal, scale = problem["causal"], problem["scale"]
    if device == "cpu":
        forward = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
        saved = (*forward(*qkv, 0.0, causal, scale=scale), 0.0, causal)
    else:
        results = torch.ops.aten._scaled_dot_product_flash_attention(*qkv, 0.0, causal, scale=scale)
        saved = (*results[:6], 0.0, causal, *results[6:8])
    return (torch.randn_like(saved[0]), *qkv, *saved)


def backward_calls(problem: Record, device: str) -> dict[str, Call]:
    """The operator itself, because autograd cannot enter a CUDA graph without its forward pass."""
    square = problem["q_len"] == problem["kv_len"] and problem["heads"] == problem["kv_heads"]
    if not square or problem["dtype"] == "f32" or not is_plain(problem):
        return {}
    if device == "cpu":
        name, call = (
            "CPU flash",
            torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward,
        )
    else:
        name, call = "FA2", torch.ops.aten._scaled_dot_product_flash_attention_backward
    return {name: lambda inputs: call(*inputs, scale=problem["scale"])}


def softmax_inputs(problem: Record, device: str) -> Inputs:
    return (4 * random_tensor(problem, device, problem["q_len"], problem["kv_len"]),)


def softmax_calls(problem: Record, device: str) -> dict[str, Call]:
    return {"PyTorch": lambda inputs: torch.softmax(inputs[0], dim=-1)}


def loss_inputs(problem: Record, device: str) -> Inputs:
    rows, tokens, size = problem["q_len"], problem["kv_len"], problem["head_size"]
    hidden = random_tensor(problem, device, rows, size)
    weight = random_tensor(problem, device, tokens, size) * (2 / math.sqrt(size))
    targets = torch.randint(tokens, (rows,), device=device)
    return hidden.requires_grad_(), weight.requires_grad_(), targets


def loss_calls(problem: Record, device: str) -> dict[str, Call]:
    """The loss from hidden states, with both gradients. PyTorch holds all the logits."""

    def plain(hidden: Any, weight: Any, targets: Any) -> Any:
        return torch.nn.functional.cross_entropy(hidden @ weight.T, targets)

    def with_gradients(loss: Callable[..., Any]) -> Call:
        return lambda inputs: torch.autograd.grad(loss(*inputs), inputs[:2])

    calls = {"PyTorch": with_gradients(plain)}
    if device == "cuda" and importlib.util.find_spec("liger_kernel"):
        ops = importlib.import_module("liger_kernel.ops.fused_linear_cross_entropy")
        fused = ops.LigerFusedLinearCrossEntropyFunction.apply
        calls["Liger"] = with_gradients(lambda *inputs: fused(*inputs)[0])
    return calls if problem["head_size"] else {}


@dataclass(frozen=True)
class Peer:
    make_inputs: Callable[[Record, str], Inputs]
    make_calls: Callable[[Record, str], dict[str, Call]]
    fits_a_graph: bool = True  # autograd does not, nor a call that waits for the device


def operation_of(problem: Record) -> str:
    packing = "-packed" if problem["layout"] == "thd" else ""
    return f"{problem['operation']}{packing}{'-backward' if problem['backward'] else ''}"


PEERS = {
    "attention": Peer(attention_inputs, attention_calls),
    "attention-packed": Peer(packed_inputs, packed_calls),
    "attention-backward": Peer(backward_inputs, backward_calls),
    "softmax": Peer(softmax_inputs, softmax_calls),
    "cross-entropy": Peer(loss_inputs, loss_calls, fits_a_graph=False),
}


# ---- Timing ----


def elapsed_ms(work: Callable[[], None], device: str) -> float:
    if device == "cpu":
        began = time.perf_counter()
        work()
        return (time.perf_counter() - began) * 1e3
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    work()
    end.record()
    end.synchronize()
    return start.elapsed_time(end)


class Sampler:
    """Times a series of calls. As one CUDA graph, the host adds nothing to it."""

    def __init__(self, call: Call, copies: list[Inputs], device: str, is_graph: bool) -> None:
        self.call, self.copies, self.device, self.is_graph = call, copies, device, is_graph
        # Each copy keeps its output, or the allocator would hand out one that is still in cache.
        self.outputs: dict[int, Any] = {}
        self.next_copy = 0
        self.call_count = len(copies) if device == "cuda" else 1
        self.work: Callable[[], None] = self.run_calls
        self.run_calls()
        self.prepare()
        self.sample_ms()
        self.call_count *= min(
            math.ceil(SAMPLE_MS / (self.sample_ms() * self.call_count)),
            max(MAX_CALLS_PER_SAMPLE // self.call_count, 1),
        )
        self.prepare()

    def run_calls(self) -> None:
        for _ in range(self.call_count):
            self.outputs[self.next_copy] = self.call(self.copies[self.next_copy])
            self.next_copy = (self.next_copy + 1) % len(self.copies)

    def prepare(self) -> None:
        if self.is_graph:
            self.outputs.clear()
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                self.run_calls()
            self.work = graph.replay

    def sample_ms(self) -> float:
        return elapsed_ms(self.work, self.device) / self.call_count


def time_peers(
    case: Record, device: str, repeats: int, notes: list[str], only: list[str] | None = None
) -> dict[str, float]:
    """The median time of each peer that takes the case. They take turns."""
    problem = as_pytorch_takes_it(case)
    peer = PEERS.get(operation_of(problem))
    calls = peer.make_calls(problem, device) if peer else {}
    calls = {name: call for name, call in calls.items() if not only or name in only}
    if not peer or not calls:
        notes.append(f"{case['name']}: PyTorch has no such call.")
        return {}
    copies = [peer.make_inputs(problem, device) for _ in range(case["input_copies"])]
    samplers = {}
    for name, call in calls.items():
        try:
            samplers[name] = Sampler(call, copies, device, device == "cuda" and peer.fits_a_graph)
        except RuntimeError as refusal:
            notes.append(f"{case['name']}: {name} did not run: {str(refusal).splitlines()[0]}")
    warm_until = time.perf_counter() + WARM_SECONDS[device]
    while samplers and time.perf_counter() < warm_until:
        for sampler in samplers.values():
            sampler.sample_ms()
    rounds = [{name: one.sample_ms() for name, one in samplers.items()} for _ in range(repeats)]
    if problem["page_size"]:
        notes.append(f"{case['name']}: PyTorch reads K and V without pages.")
    if problem["k_dtype"] != problem["dtype"]:
        notes.append(f"{case['name']}: PyTorch reads K and V in {problem['dtype']}.")
    return {name: statistics.median(times[name] for times in rounds) for name in samplers}


# ---- attnkit, and the table ----


@dataclass
class Row:
    case: Record
    ours: dict[str, Record] = field(default_factory=dict)  # by device selector
    peer_ms: dict[str, float] = field(default_factory=dict)


def run_attnkit(arguments: argparse.Namespace, device: str, passed_on: list[str]) -> Record:
    command = [arguments.attnkit, "bench", "--device", device, "--suite", arguments.suite]
    command += ["--json", "-", *passed_on]
    if arguments.quick:
        command += ["--skip", "baseline,ceilings,startup"]
    try:
        finished = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    except OSError as trouble:
        sys.exit(f"cannot run {arguments.attnkit}: {trouble.strerror}; name it with --attnkit")
    if not finished.stdout:
        sys.exit(finished.returncode)
    return {**json.loads(finished.stdout), "exit_status": finished.returncode}


def collect_rows(reports: list[Record], notes: list[str]) -> list[Row]:
    rows: dict[tuple[str, str], Row] = {}
    for case in (case for report in reports for case in report["cases"]):
        if case["status"] == "pass":
            key = (case["name"], json.dumps(case["problem"]))
            rows.setdefault(key, Row(case)).ours[case["selector"]] = case
        else:
            notes.append(f"{case['name']} on {case['selector']}: {case['reason']}")
    return list(rows.values())


def format_ms(ms: float | None) -> str:
    return "" if ms is None else f"{ms:.{max(0, 2 - math.floor(math.log10(ms)))}f}"


def table_lines(rows: list[Row], selector: str) -> Iterator[str]:
    peers = list(dict.fromkeys(name for row in rows for name in row.peer_ms))
    headings = ["Case", "Variant", "attnkit ms"]
    headings += [f"{name} ms" for name in peers] + [f"against {name}" for name in peers]
    yield "| " + " | ".join(headings) + " |"
    yield "|---|---|" + "--:|" * (len(headings) - 2)
    for row in rows:
        ours = row.ours[selector]
        times = [row.peer_ms.get(name) for name in peers]
        cells = [
            ours["name"] + (" (reduced)" if ours["reduced"] else ""),
            ours["variant"],
        ]
        cells += [format_ms(ms) for ms in [ours["ms"], *times]]
        cells += ["" if ms is None else f"{ms / ours['ms']:.2f}x" for ms in times]
        yield "| " + " | ".join(cells) + " |"


def print_tables(reports: list[Record], rows: list[Row]) -> None:
    for device in (device for report in reports for device in report["devices"]):
        print(f"\n{device['id']}: {device['name']}, {device['driver']}")
        by_operation: dict[str, list[Row]] = {}
        for row in rows:
            if device["id"] in row.ours:
                by_operation.setdefault(operation_of(row.case["problem"]), []).append(row)
        for group in by_operation.values():
            print("", *table_lines(group, device["id"]), sep="\n")


def parse_arguments() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(description=__doc__)
    installed = shutil.which("attnkit", path=Path(__file__).parent)
    parser.add_argument(
        "--attnkit", default=installed or "build/attnkit", help="the command's path"
    )
    parser.add_argument("--device", action="append", help="attnkit's; may be repeated")
    parser.add_argument("--suite", default="models,prefill,decode,softmax")
    parser.add_argument(
        "--peer", action="append", help="only this one, such as FA2; may be repeated"
    )
    parser.add_argument("--quick", action="store_true", help="no baselines, ceilings or start-up")
    parser.add_argument("--repeats", type=int, default=21, help="samples of each peer")
    parser.add_argument("--json", metavar="FILE", help="keep attnkit's reports and the peer times")
    words = sys.argv[1:]
    split = words.index("--") if "--" in words else len(words)
    arguments = parser.parse_args(words[:split])
    if not 3 <= arguments.repeats <= 1000:
        parser.error("--repeats takes a whole number from 3 to 1000")
    return arguments, words[split + 1 :]


def main() -> int:
    arguments, passed_on = parse_arguments()
    warnings.simplefilter("ignore")  # a backend that refuses a case warns at length, then raises
    reports = [run_attnkit(arguments, device, passed_on) for device in arguments.device or ["auto"]]
    notes: list[str] = []
    rows = collect_rows(reports, notes)
    on_gpu = torch.cuda.is_available() and not all(row.case["software"] for row in rows)
    for row in rows:
        device = "cuda" if on_gpu else "cpu"
        row.peer_ms = time_peers(row.case, device, arguments.repeats, notes, arguments.peer)
        if on_gpu:
            torch.cuda.empty_cache()
    where = torch.cuda.get_device_name() if on_gpu else f"{torch.get_num_threads()} CPU threads"
    print(f"PyTorch {torch.__version__} on {where}. Above 1x, attnkit is faster.")
    print_tables(reports, rows)
    print("", *(f"- {note}" for note in notes), sep="\n")
    if arguments.json:
        peers = [{"name": row.case["name"], "ms": row.peer_ms} for row in rows]
        with open(arguments.json, "w", encoding="utf-8") as file:
            json.dump({"torch": torch.__version__, "peers": peers, "reports": reports}, file)
    return next((report["exit_status"] for report in reports if report["exit_status"]), 0)


if __name__ == "__main__":
    sys.exit(main())
