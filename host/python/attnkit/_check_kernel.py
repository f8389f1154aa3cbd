"""`attnkit check --kernel` as a function, for tests."""

import json
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from attnkit._judge.server import Server
from attnkit._library import find_native


def _find_command() -> str:
    name = "bin/attnkit.exe" if sys.platform == "win32" else "bin/attnkit"
    return os.environ.get("ATTNKIT") or str(find_native(name))


def _name_in_file(function: Callable[..., Any]) -> str | None:
    """How another process can import it. A script would run again, so it does not count."""
    module = sys.modules.get(getattr(function, "__module__", None) or "")
    name, path = getattr(function, "__name__", ""), getattr(module, "__file__", None) or ""
    is_there = getattr(module, name, None) is function and path.endswith(".py")
    return f"{path}:{name}" if is_there and function.__module__ != "__main__" else None


def _run(kernel: str | Callable[..., Any], arguments: list[str], log: Any) -> int:
    spec = kernel if isinstance(kernel, str) else _name_in_file(kernel)
    if spec:
        paths = os.pathsep.join(os.path.abspath(path) for path in sys.path)
        environment = os.environ | {"ATTNKIT_PYTHON": sys.executable, "PYTHONPATH": paths}
        return subprocess.call(
            [*arguments, "--kernel", spec], stdout=log, stderr=log, env=environment
        )
    if sys.platform == "win32" or isinstance(kernel, str):
        raise TypeError(
            "the kernel must be a function at the top level of a module, or FILE.py:NAME"
        )
    ours, theirs = socket.socketpair()
    with theirs:
        arguments = [*arguments, "--kernel", "-", "--in-process"]
        command = subprocess.Popen(arguments, stdin=theirs.fileno(), stdout=log, stderr=log)
    with command, ours, ours.makefile("rb") as reader, ours.makefile("wb") as writer:
        Server(reader, writer, kernel).serve()
    return command.returncode


def check_kernel(
    kernel: str | Callable[..., Any], *options: str, tensors: str | None = None
) -> dict[str, Any]:
    """Judges an attention function, and gives the JSON report or raises AssertionError.

    `options` are those of `attnkit check`, such as "--filter", "edges/*". A function at the top
    level of a module runs in a process of its own. Any other runs in this one, where a crash or a
    hang is not survived.
    """
    __tracebackhide__ = True  # pytest then points at the caller
    with tempfile.TemporaryDirectory() as folder, open(Path(folder, "log"), "w+b") as log:
        report = Path(folder, "report.json")
        arguments = [_find_command(), "check", "--json", str(report), *options]
        status = _run(kernel, arguments + (["--tensors", tensors] if tensors else []), log)
        log.seek(0)
        if status != 0:
            trouble = ValueError if status == 2 else AssertionError
            raise trouble(log.read().decode(errors="replace"))
        return dict(json.loads(report.read_bytes()))
