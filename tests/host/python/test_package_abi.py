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
SCALARS = {
    "uint32_t": ctypes.c_uint32,
    "int32_t": ctypes.c_int32,
    "uint64_t": ctypes.c_uint64,
    "int64_t": ctypes.c_int64,
    "int64_t [AK_MAX_RANK]": ctypes.c_int64 * _abi.AK_MAX_RANK,
    "float": ctypes.c_float,
    "char *": ctypes.c_char_p,
    "uint32_t *": ctypes.POINTER(ctypes.c_uint32),
    "void": None,
}


@pytest.fixture(scope="module")
def headers() -> dict[str, str]:
    measure = runpy.run_path(str(ROOT / "scripts/abi.py"))["measure"]
    return dict(measure(ROOT / "runtime/include"))


def to_ctypes(declared: str) -> Any:
    name = declared.removeprefix("const ")
    if name in SCALARS:
        return SCALARS[name]
    if name.endswith("**"):
        return ctypes.POINTER(ctypes.c_void_p)
    if name.endswith("*"):
        struct = getattr(_abi, name.rstrip(" *"), None)
        return ctypes.POINTER(struct) if struct else ctypes.c_void_p
    return getattr(_abi, name)


@pytest.mark.parametrize("struct", _abi.Struct.__subclasses__())
def test_a_struct_has_the_headers_layout(headers: dict[str, str], struct: Any) -> None:
    prefix = f"field {struct.__name__}."
    expected = {}
    for key, value in headers.items():
        if key.startswith(prefix):
            offset, _, declared = value.split(", ", 2)
            expected[key.removeprefix(prefix)] = (int(offset), to_ctypes(declared))
    assert {
        name: (getattr(struct, name).offset, kind) for name, kind in struct._fields_
    } == expected
    assert ctypes.sizeof(struct) == int(headers[f"struct {struct.__name__}"])


def test_constants_have_the_headers_values(headers: dict[str, str]) -> None:
    ours = {name: value for name, value in vars(_abi).items() if name.startswith("AK_")}
    assert ours == {name: int(headers[f"constant {name}"]) for name in ours}


@pytest.mark.parametrize("name", _abi.FUNCTIONS)
def test_a_function_has_the_headers_signature(headers: dict[str, str], name: str) -> None:
    declared = re.split(r" \(|, ", headers[f"function {name}"].removesuffix(" (void)").rstrip(")"))
    assert _abi.FUNCTIONS[name] == tuple(map(to_ctypes, declared))


def test_every_operation_is_in_the_package(headers: dict[str, str]) -> None:
    planned = set(re.findall(r"^function ak_(\w+)_plan$", "\n".join(headers), re.M))
    assert planned == set(_abi.OPERATIONS)
    assert planned <= set(attnkit.__all__)
