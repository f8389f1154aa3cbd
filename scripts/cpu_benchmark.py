#!/usr/bin/env python3
"""Times attnkit's drop-in against PyTorch's own SDPA on the CPU, and prints a Markdown table.

Both get the same tensors and take turns, so a time is a whole call from Python, with autograd.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch

import attnkit.torch

Attention = Callable[..., torch.Tensor]
CONTENDERS: tuple[Attention, ...] = (
    attnkit.torch.scaled_dot_product_attention,
    torch.nn.functional.scaled_dot_product_attention,
)
TURN_CALLS = 5


@dataclass(frozen=True)
class Case:
    name: str
    shape: tuple[int, int, int, int]  # of Q
    kv_heads: int = 0  # 0: as Q
    keys: int = 0
    dtype: torch.dtype = torch.float32
    backward: bool = False
    causal: bool = False
    dropout: float = 0.0
    padding: bool = False
    bias: bool = False


BASE = (1, 12, 512, 64)
CASES = (
    Case("Forward", BASE),
    Case("Forward, causal", BASE, causal=True),
    Case("Forward, causal", (1, 32, 512, 128), causal=True),
    Case("Forward, causal", (1, 8, 2048, 64), causal=True),
    Case("With backward", BASE, backward=True),
    Case("With backward, causal", BASE, backward=True, causal=True),
    Case("With backward", (8, 12, 128, 64), backward=True),
    Case("With backward, one head", (1, 1, 2048, 64), backward=True),
    Case("With backward, as GPT-2: causal, dropout", BASE, backward=True, causal=True, dropout=0.1),
    Case(
        "With backward, as BERT: padding, dropout", BASE, backward=True, padding=True, dropout=0.1
    ),
    Case("With backward, as T5: learnt bias, dropout", BASE, backward=True, bias=True, dropout=0.1),
    Case("Decoding, 8,192 keys", (1, 12, 1, 64), keys=8192),
    Case("Decoding, 8,192 keys", (1, 32, 1, 128), keys=8192),
    Case("Decoding, 8,192 keys, 8 KV heads", (1, 32, 1, 128), 8, 8192),
    Case("The same in bf16", (1, 32, 1, 128), 8, 8192, torch.bfloat16),
    Case("Decoding, 512 keys", (1, 12, 1, 64), keys=512),
)


def prepare(case: Case) -> Callable[[Attention], object]:
    batch, heads, queries, size = case.shape
    cache = (batch, case.kv_heads or heads, case.keys or queries, size)
    draw = partial(torch.randn, dtype=case.dtype, requires_grad=case.backward)
    q, k, v = draw(case.shape), draw(cache), draw(cache)
    dout, learnt, mask = torch.randn_like(q), [q, k, v], None
    if case.padding:
        mask = (torch.arange(cache[2]) < cache[2] * 3 // 4).expand(batch, 1, 1, -1)
    if case.bias:
        mask = draw((batch, heads, queries, cache[2]))
        learnt.append(mask)

    def run(attention: Attention) -> object:
        out = attention(q, k, v, mask, case.dropout, case.causal, enable_gqa=cache[1] != heads)
        return torch.autograd.grad(out, learnt, dout) if case.backward else out

    return run


def time_ms(call: Callable[[], object]) -> list[float]:
    """Of calls in a row, after one that wakes the threads."""
    call()
    times = []
    for _ in range(TURN_CALLS):
        began = time.perf_counter()
        call()
        times.append((time.perf_counter() - began) * 1e3)
    return times


def race(case: Case, turns: int, rest: float) -> list[float]:
    """Each side's median, without a first turn that compiles."""
    run = prepare(case)
    rounds = []
    for _ in range(turns + 1):
        time.sleep(rest)
        rounds.append([time_ms(partial(run, attention)) for attention in CONTENDERS])
    sides = zip(*rounds[1:], strict=True)
    return [statistics.median(ms for turn in side for ms in turn) for side in sides]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=4, help=f"of {TURN_CALLS} calls on each side")
    parser.add_argument(
        "--rest", type=float, default=0.25, help="seconds for PyTorch's threads to stop spinning"
    )
    arguments = parser.parse_args()
    if arguments.turns < 1 or not 0 <= arguments.rest <= 60:
        parser.error("--turns must be at least 1, and --rest from 0 to 60")
    print(f"PyTorch {torch.__version__} on {torch.get_num_threads()} threads, against attnkit on")
    print(f"{attnkit.default_device().info.name}. Above 1x, attnkit is faster.\n")
    print("| Call | Shape of Q | attnkit, ms | PyTorch, ms | Ratio |\n|---|---|--:|--:|--:|")
    for case in CASES:
        ours, theirs = race(case, arguments.turns, arguments.rest)
        shape = str(case.shape).replace(" ", "")
        print(f"| {case.name} | {shape} | {ours:.3g} | {theirs:.3g} | {theirs / ours:.2f}x |")


if __name__ == "__main__":
    main()
