#!/usr/bin/env python3
"""Times llama.cpp with attnkit on and off. It needs gguf, and llama-cpp-python built with attnkit.

Each mode is a process of its own, because ggml reads its environment once. They all hold the same
cache, and take turns at each repeat.
"""

import argparse
import ctypes
import multiprocessing
import os
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import llama_cpp as llama
import numpy as np
from llama_engine import Context, load_model
from llama_shapes import SHAPES, write_model

PROMPT_TOKENS = 512
WARM_SECONDS = 1
GENERATION_REPEATS = 5  # for each of a prompt: a token is short, and its time varies more
RECURRENT_STATE_ONLY = 1
MODES = {
    "stock": {"GGML_ATTNKIT": "0"},
    "attnkit": {"GGML_ATTNKIT": "verbose"},
    "stock without coopmat2": {"GGML_ATTNKIT": "0", "GGML_VK_DISABLE_COOPMAT2": "1"},
    "attnkit without coopmat2": {"GGML_ATTNKIT": "verbose", "GGML_VK_DISABLE_COOPMAT2": "1"},
}


class Worker:
    """One sequence at some depth, to which each timing returns."""

    def __init__(self, path: str, environment: dict[str, str]) -> None:
        os.environ.update(environment)
        llama._logger.set_verbose(False)
        self.model = load_model(path)
        self.random = np.random.default_rng(0)

    def open(self, cache: str, length: int, unified: bool) -> None:
        self.context = Context(self.model, cache, length, kv_unified=unified)
        self.depth = 0
        self.mark()

    def warm(self) -> None:
        """ggml compiles its own kernels at their first use, and the clocks must rise after that."""
        self.rate(PROMPT_TOKENS, 1)
        self.rate(1, 2)
        end = time.perf_counter() + WARM_SECONDS
        while time.perf_counter() < end:
            self.rate(PROMPT_TOKENS, 1)

    def close(self) -> None:
        self.context.close()

    def run(self, count: int, position: int) -> float:
        tokens = self.random.integers(self.context.vocabulary, size=count).tolist()
        self.context.prepare([tokens], position, every=False)
        start = time.perf_counter()
        self.context.decode()
        return time.perf_counter() - start

    def fill(self, depth: int, path: str) -> None:
        for position in range(self.depth, depth, PROMPT_TOKENS):
            self.run(min(PROMPT_TOKENS, depth - position), position)
        if not llama.llama_state_seq_save_file(self.context.handle, path.encode(), 0, None, 0):
            raise RuntimeError(f"cannot write {path}")
        self.depth = depth
        self.mark()

    def load(self, depth: int, path: str) -> None:
        tokens, count = (llama.llama_token * 1)(), ctypes.byref(ctypes.c_size_t())
        if not llama.llama_state_seq_load_file(
            self.context.handle, path.encode(), 0, tokens, 1, count
        ):
            raise RuntimeError(f"cannot read {path}")
        self.depth = depth
        self.mark()

    def mark(self) -> None:
        """Keys can be dropped from a cache's end, but a recurrent state must be put back."""
        handle, self.state = self.context.handle, None
        if self.depth and llama.llama_model_is_hybrid(self.model):
            size = llama.llama_state_seq_get_size_ext(handle, 0, RECURRENT_STATE_ONLY)
            self.state = (ctypes.c_uint8 * size)()
            llama.llama_state_seq_get_data_ext(handle, self.state, size, 0, RECURRENT_STATE_ONLY)

    def rate(self, count: int, steps: int) -> float:
        """Tokens a second, over `steps` calls of `count` tokens."""
        seconds = sum(self.run(count, self.depth + step * count) for step in range(steps))
        if self.state:
            llama.llama_state_seq_set_data_ext(
                self.context.handle, self.state, len(self.state), 0, RECURRENT_STATE_ONLY
            )
        if not llama.llama_memory_seq_rm(self.context.memory, 0, self.depth, -1):
            raise RuntimeError("cannot return to the depth")
        return count * steps / seconds


worker: Worker


def start_worker(path: str, environment: dict[str, str]) -> None:
    global worker
    worker = Worker(path, environment)


def call_worker(method: str, *arguments: Any) -> Any:
    return getattr(worker, method)(*arguments)


def call_together(pools: list[ProcessPoolExecutor], method: str, *arguments: Any) -> list[Any]:
    futures = [pool.submit(call_worker, method, *arguments) for pool in pools]
    return [future.result() for future in futures]


def measure(pools: list[ProcessPoolExecutor], count: int, steps: int, repeats: int) -> str:
    """A row's cells. The first round is not timed, since another depth may need other kernels."""
    call_together(pools, "rate", count, min(steps, 2))
    rounds = [
        [call_together([pool], "rate", count, steps)[0] for pool in pools] for _ in range(repeats)
    ]
    columns = list(zip(*rounds, strict=True))
    rates = [statistics.median(column) for column in columns]
    quartiles = np.percentile(columns, [25, 75], axis=1)
    spread = max((quartiles[1] - quartiles[0]) / rates)
    pairs = zip(rates[::2], rates[1::2], strict=True)
    cells = [f"{stock:,.0f} | {ours:,.0f} | {ours / stock:.2f}x" for stock, ours in pairs]
    return " | ".join([*cells, f"{spread:.0%}"])


def time_model(name: str, path: str, folder: str, options: argparse.Namespace) -> None:
    spawn = multiprocessing.get_context("spawn")
    pools = [ProcessPoolExecutor(1, spawn, start_worker, (path, mode)) for mode in MODES.values()]
    state = os.path.join(folder, "state")
    tests = {
        "prompt": (PROMPT_TOKENS, 1, options.repeats),
        "generation": (1, options.tokens, GENERATION_REPEATS * options.repeats),
    }
    for cache in options.caches:
        length = max(options.depths) + max(PROMPT_TOKENS, options.tokens)
        call_together(pools, "open", cache, length, options.unified)
        call_together(pools, "warm")
        for depth in sorted(options.depths):
            if depth:
                call_together(pools[:1], "fill", depth, state)
                call_together(pools[1:], "load", depth, state)
            for test, sizes in tests.items():
                cells = measure(pools, *sizes)
                print(f"| {name} | {cache} | {depth:,} | {test} | {cells} |", flush=True)
        call_together(pools, "close")
    for pool in pools:
        pool.shutdown()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "models",
        nargs="*",
        default=list(SHAPES),
        help=f"GGUF files, or shapes to fill with random weights: {', '.join(SHAPES)}",
    )
    parser.add_argument("--layers", type=int, help="of a shape, in place of its own number")
    parser.add_argument("--caches", nargs="+", default=["f16", "q8_0"])
    parser.add_argument("--depths", nargs="+", type=int, default=[0, 8192, 32768])
    parser.add_argument("--tokens", type=int, default=8, help="generated in each repeat")
    parser.add_argument("--repeats", type=int, default=5, help="of a prompt")
    parser.add_argument("--unified", action="store_true", help="a unified cache, as in a server")
    options = parser.parse_args()
    for name in options.models:
        if name not in SHAPES and not os.path.isfile(name):
            parser.error(f"{name} is neither a file nor a shape")
    print(
        "| Model | Cache | Depth | Test | {} | {} | Gain | {} | {} | Gain | Spread |".format(*MODES)
    )
    print("|---|---|--:|---|" + "--:|" * 7)
    for name in options.models:
        with tempfile.TemporaryDirectory() as folder:
            path = os.path.join(folder, "model.gguf") if name in SHAPES else name
            if name in SHAPES:
                write_model(path, SHAPES[name], options.layers or SHAPES[name].layers)
            time_model(os.path.basename(name), path, folder, options)


if __name__ == "__main__":
    main()
