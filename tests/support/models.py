"""Asks `attnkit model --list`, and lists the families that it knows."""

import json
import os
import re
import subprocess
from pathlib import Path
from typing import Any

TABLE = (Path(__file__).parents[2] / "host" / "model" / "families.c").read_text()
ROWS = re.findall(r'^    \{"([^"]+)", "([^"]*)"', TABLE, re.MULTILINE)
FAMILIES = [types.split()[0] for types, _ in ROWS]
ARCHITECTURES = [name for _, names in ROWS for name in names.split()]


def run(*arguments: object) -> subprocess.CompletedProcess[str]:
    command = [os.environ["ATTNKIT"], "model", "--list", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=60)


def listed(*arguments: object) -> Any:
    done = run(*arguments, "--json", "-")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def refusal(*arguments: object) -> str:
    done = run(*arguments)
    assert done.returncode == 2, done.stdout + done.stderr
    return done.stderr


def saved(folder: Path, config: object) -> Path:
    path = folder / "config.json"
    path.write_text(json.dumps(config))
    return path
