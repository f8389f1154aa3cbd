"""Answers the command's requests: to load the function, to run a problem, and to time it."""

from __future__ import annotations

import ctypes
import json
import os
import re
import signal
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from . import (
    BROKEN_PROMISE,
    DECLINED,
    ERROR,
    FEWER_SEQUENCES,
    MATERIALISED,
    NARROW_K,
    NEVER,
    SDPA,
    THE_KERNEL,
    THREE_AXES,
    Function,
    Record,
    Verdict,
)
from .delta import DeltaKernel, has_gates
from .kernel import Kernel, find_parameters, find_sdpa_backend, import_function, sdpa_signature
from .tensors import Arrays, Tensors

# PyTorch, FlashAttention and Triton have no exception of their own for what they do not take.
REFUSAL = re.compile(
    "No available kernel|No viable backend|No execution plans|not implemented|not supported"
    "|no kernel found|only supports?|unsupported|must (be|have) contiguous|view size is not compatible"
    "|not correctly aligned|CompilationError|CompileTimeAssertionFailure|OutOfResources|OutOfMemory"
    "|^MemoryError",
    re.IGNORECASE,
)
NO_GRADIENTS = re.compile(
    "requires? grad|in-?place operation|automatic differentiation|backward or vjp"
)
LOST_DEVICE = re.compile("(CUDA|HIP) error|illegal memory access|AcceleratorError")
WARM_SECONDS = 0.7


class Server:
    def __init__(
        self, reader: IO[bytes], writer: IO[bytes], function: Function | None = None
    ) -> None:
        self.reader, self.writer, self.function = reader, writer, function
        self.request: Record = {}
        self.raw: dict[str, bytearray] = {}
        self.calls: dict[int, tuple[Callable[[], Any], Arrays, int]] = {}

    def load(self, request: Record) -> Record:
        path, _, name = request["load"].rpartition(":")
        if path == "sdpa":
            self.function = find_sdpa_backend(name)
        elif path:
            self.function = import_function(Path(path), name)
        wanted = request["tensors"]
        uses_torch = not self.function or "torch" in sys.modules
        if not path and self.function:  # the caller's process may hold PyTorch for other reasons
            names = getattr(self.function, "__globals__", {"": sys.modules.get("torch")}).values()
            uses_torch &= any(getattr(one, "__name__", "").startswith("torch") for one in names)
        self.kind = Tensors(wanted) if wanted != "numpy" and (wanted or uses_torch) else Arrays()
        reply = {"device": self.kind.name, "on_gpu": self.kind.on_gpu}
        if self.function:
            parameters = find_parameters(self.function)
            reply["delta"] = has_gates(parameters)
            self.kernel: Kernel | DeltaKernel = (
                DeltaKernel(self.function, self.kind, parameters)
                if reply["delta"]
                else Kernel(self.function, self.kind)
            )
            reply |= {"convention": self.kernel.describe(), "bshd": self.kernel.is_flash}
        return reply | {"name": name if path else getattr(self.function, "__name__", "kernel")}

    def make_tensors(self, kind: Arrays) -> tuple[Record, Record]:
        described = self.request["tensors"]
        if len({described[name]["dtype"] for name in "qkv"}) > 1:
            raise Verdict(DECLINED, "Python is given q, k and v in one type")
        made = {name: kind.make(self.raw[name], about) for name, about in described.items()}
        return {name: made[name][0] for name in made}, {name: made[name][1] for name in made}

    def run(self, request: Record) -> tuple[Record, list[Any]]:
        self.request, self.calls = request, {}
        self.raw = {
            name: bytearray(self.reader.read(about["bytes"]))
            for name, about in request["tensors"].items()
        }
        if request["run"] != THE_KERNEL:
            return {}, []
        storages, tensors = self.make_tensors(self.kind)
        q, shapes = tensors["q"], self.kernel.shapes(tensors)
        results = self.kernel.bind(request, tensors)()
        self.kind.wait()
        for name, storage in storages.items():
            if self.kind.to_bytes(storage) != self.raw[name]:
                raise Verdict(BROKEN_PROMISE, f"the kernel changed its input {name}")
        if request["guard"] in (NARROW_K, FEWER_SEQUENCES):
            raise Verdict(BROKEN_PROMISE, "the kernel gave a result for shapes that disagree")
        floats = []
        for result, (name, shape) in zip(results, shapes.items()):  # noqa: B905
            wanted = tuple(self.kernel.turn(self.kind.numpy.broadcast_to(0, shape), name).shape)
            wanted = wanted[request["guard"] == THREE_AXES :]
            if tuple(getattr(result, "shape", ())) != wanted:
                found = tuple(result.shape) if hasattr(result, "shape") else type(result).__name__
                raise Verdict(
                    BROKEN_PROMISE, f"{name} is {found}, but must have the shape {wanted}"
                )
            floats.append(self.kind.to_floats(self.kernel.turn(result, name)))
        return {"results": list(shapes)[: len(floats)], "wide": results[0].dtype != q.dtype}, floats

    def prepare_timing(self, who: int) -> tuple[Callable[[], Any], Arrays, int]:
        kind, kernel = self.kind, None
        if who == SDPA:
            kind = kind if isinstance(kind, Tensors) else Tensors("cpu")
            kernel = Kernel(
                kind.torch.nn.functional.scaled_dot_product_attention, kind, sdpa_signature
            )
        elif who == MATERIALISED:
            kernel = Kernel(kind.materialise, kind)
        call = (kernel or self.kernel).bind(self.request, self.make_tensors(kind)[1])
        call()
        until = time.perf_counter() + WARM_SECONDS * (kind.on_gpu and not self.calls)
        while time.perf_counter() < until:
            call()
            kind.wait()
        extra = kind.measure_memory(call)
        return call, kind, 0 if extra is None else extra + sum(map(len, self.raw.values()))

    def time(self, request: Record) -> Record:
        if request["time"] not in self.calls:
            self.calls[request["time"]] = self.prepare_timing(request["time"])
        call, kind, peak_bytes = self.calls[request["time"]]
        kind.wait()
        start = time.perf_counter()
        for _ in range(request["calls"]):
            call()
        kind.wait()
        return {"seconds": time.perf_counter() - start, "peak_bytes": peak_bytes}

    def interpret(self, error: Exception, request: Record) -> Record:
        """Whether an exception declines the case, and what to say of it."""
        words = f"{type(error).__name__}: {error}".strip(": ")
        frames = [
            one
            for one in traceback.extract_tb(error.__traceback__)
            if "_judge" not in one.filename and one.line
        ]
        place = f" ({Path(frames[-1].filename).name}:{frames[-1].lineno})" if frames else ""
        message = words.splitlines()[0][:300] + place
        if isinstance(error, MemoryError):
            return {"answer": DECLINED, "message": "out of memory"}
        if LOST_DEVICE.search(words):
            return {"answer": ERROR, "message": message, "leaving": True}
        if "load" in request:
            return {"answer": ERROR, "message": f"{message}, in {sys.executable}"}
        sizes = {name: about["sizes"] for name, about in self.request["tensors"].items()}
        if "dout" in sizes and NO_GRADIENTS.search(words):
            return {"answer": NEVER, "message": "it has no gradients"}
        # No signature promises other shapes than equal ones, so any exception refuses those.
        is_unusual = self.request["guard"] or not sizes["q"] == sizes["k"] == sizes["v"]
        declines = isinstance(error, (ValueError, AssertionError, NotImplementedError))
        if declines or is_unusual or REFUSAL.search(words):
            return {"answer": DECLINED, "message": f"declined: {message}"}
        if isinstance(error, (AttributeError, TypeError)):
            message += f"; it was given tensors of {self.kind.name}, and --tensors chooses others"
        return {"answer": ERROR, "message": f"the kernel raised {message}"}

    def serve(self) -> None:
        while request := json.loads(
            self.reader.read(int.from_bytes(self.reader.read(8), "little")) or "{}"
        ):
            results: list[Any] = []
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")  # SDPA warns at length before it declines
                    if "run" in request:
                        reply, results = self.run(request)
                    else:
                        reply = self.load(request) if "load" in request else self.time(request)
            except Verdict as verdict:
                reply = {"answer": verdict.args[0], "message": verdict.args[1]}
            except Exception as error:
                reply = self.interpret(error, request)
            sys.stdout.flush()
            encoded = json.dumps(reply).encode()
            self.writer.write(len(encoded).to_bytes(8, "little") + encoded)
            self.writer.writelines(result.data for result in results)
            self.writer.flush()
            if reply.get("leaving"):
                return


def follow_parent(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


def main(reader: IO[bytes], writer: IO[bytes]) -> None:
    """A kernel that hangs must end with the command, even while it holds the interpreter."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(1, signal.SIGKILL)  # PR_SET_PDEATHSIG
    threading.Thread(target=follow_parent, args=(os.getppid(),), daemon=True).start()
    Server(reader, writer).serve()
