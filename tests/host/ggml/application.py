"""Runs a program that uses ggml in a process of its own, and reads what attnkit reported."""

import os
import re
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

FOLDER = Path(os.environ["ATTNKIT_LLAMA"])
DEPS = Path(os.environ["ATTNKIT_DEPS_PREFIX"])


@dataclass
class Outcome:
    output: str
    log: str

    def counts(self) -> tuple[int, int]:
        """The calls that were served, and those that were left to ggml."""
        ((served, left),) = re.findall(r"^attnkit: served (\d+) calls, left (\d+)$", self.log, re.M)
        return int(served), int(left)


def run(command: list[str], mode: str = "verbose", **variables: str) -> Outcome:
    """On conda-forge's lavapipe, which has matrix units and needs its own C++ runtime."""
    environment = os.environ | {
        "GGML_ATTNKIT": mode,
        "GGML_VK_VISIBLE_DEVICES": "0",  # ggml takes a software device only when it is named
        "VK_DRIVER_FILES": str(next(DEPS.glob("share/vulkan/icd.d/lvp_icd*.json"))),
        "VK_ADD_DRIVER_FILES": "",
        "LD_PRELOAD": str(DEPS / "lib/libstdc++.so.6"),
        "LD_LIBRARY_PATH": "",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    done = subprocess.run(command, env=environment | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return Outcome(done.stdout, done.stderr)


def call(function: Callable[..., None], *arguments: Any, **settings: str) -> Outcome:
    module = function.__module__
    code = f"import {module}; {module}.{function.__name__}(*{arguments!r})"
    return run([sys.executable, "-c", code], **settings)
