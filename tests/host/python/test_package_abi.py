"""Holds the package's ctypes declarations against the headers, as the C compiler reads them."""

import ctypes
import re
import runpy
from pathlib import Path
from typing import Any

import pytest

import attnkit
from attnkit import _abi

ROOT = Path(__file__).resolve().parents[3]


@pytest.fixture(scope="module")
def headers() -> dict[str, str]:
    measure = runpy.run_path(str(ROOT / "scripts/abi.py"))["measure"]
    return dict(measure(ROOT / "runtime/include"))


@pytest.mark.parametrize("struct", _abi.Struct.__subclasses__())
def test_a_struct_has_the_headers_layout(headers: dict[str, str], struct: Any) -> None:
    prefix = f"field {struct.__name__}."
    expected = {}
    for key, value in headers.items():
        if key.startswith(prefix):
            offset, size, _ = value.split(", ", 2)
            expected[key.removeprefix(prefix)] = (int(offset), size)
    assert {
        name: (getattr(struct, name).offset, f"{ctypes.sizeof(kind)} bytes")
        for name, kind in struct._fields_
    } == expected
    assert ctypes.sizeof(struct) == int(headers[f"struct {struct.__name__}"])


def test_every_operation_is_in_the_package(headers: dict[str, str]) -> None:
    planned = set(re.findall(r"^function ak_(\w+)_plan$", "\n".join(headers), re.M))
    assert "attention" in planned
    assert planned <= set(attnkit.__all__)
