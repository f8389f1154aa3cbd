#!/usr/bin/env python3
"""Holds the public headers, and a library's exports, against the record in runtime/abi.txt.

The record has a line for each function, callback, constant, struct and field, as a 64-bit
compiler lays them out. A line may be added and a struct may grow; anything else breaks programs
that were built earlier. The Python package's _abi.py is written from the same headers, and from
attention's table of options. After an addition, run this with --update.
"""

import argparse
import os
import re
import shlex
import subprocess
import sys
import tempfile
import textwrap
from itertools import groupby
from pathlib import Path

RUNTIME = Path(__file__).resolve().parent.parent / "runtime"
PYTHON_MODULE = RUNTIME.parent / "host/python/attnkit/_abi.py"
ATTENTION_OPTIONS = RUNTIME.parent / "host/ops/attention/attention.c"
NOT_FOR_PYTHON = ("kernel.h", "offline.h", "opencl.h", "tuning.h", "vulkan.h")

Record = dict[str, str]


def tidy(declaration: str) -> str:
    return " ".join(declaration.split())


def signature(result: str, parameters: str) -> str:
    """Leaves the parameters' names out, since they are no part of the interface."""
    types = [tidy(re.sub(r"(?<=[\s*])\w+$", "", tidy(one))) for one in parameters.split(",")]
    return f"{tidy(result)} ({', '.join(types)})"


def find_functions(text: str) -> Record:
    record = {}
    for result, name, parameters in re.findall(r"^AK_API ([^(;]*?)(\w+)\(([^;]*)\);", text, re.M):
        record[f"function {name}"] = signature(result, parameters)
    for result, name, parameters in re.findall(r"typedef ([^(;{]*)\(\*(\w+)\)\(([^;]*)\);", text):
        record[f"callback {name}"] = signature(result, parameters)
    return record


def print_constants(text: str) -> list[str]:
    names = re.findall(r"^#define (AK_(?!API\b|VERSION_)\w+) ", text, re.M)
    for body in re.findall(r"\benum\b[^{;]*\{([^}]*)\}", text):
        names += re.findall(r"(?:^|,)\s*(\w+)", body)
    return [f'printf("constant {name}: %lld\\n", (long long)({name}));' for name in names]


def split_fields(body: str) -> list[tuple[str, str]]:
    """Gives each field's name and type."""
    fields = []
    for declaration in filter(None, map(tidy, body.split(";"))):
        if pointer := re.fullmatch(r"(.*)\(\*(\w+)\)\((.*)\)", declaration):
            fields.append((pointer[2], signature(pointer[1], pointer[3])))
        elif plain := re.fullmatch(r"((?:const )?\w+) (.*)", declaration):
            for declarator in map(tidy, plain[2].split(",")):
                name = re.findall(r"\w+", declarator)[0]
                fields.append((name, tidy(f"{plain[1]} {declarator.replace(name, '', 1)}")))
    return fields


def print_layouts(text: str) -> list[str]:
    lines = []
    for struct, body in re.findall(r"typedef struct (\w+) \{([^}]*)\}", text):
        lines.append(f'printf("struct {struct}: %zu\\n", sizeof({struct}));')
        for name, kind in split_fields(body):
            lines.append(
                f'printf("field {struct}.{name}: %zu, %zu bytes, {kind}\\n", '
                f"offsetof({struct}, {name}), sizeof((({struct} *)0)->{name}));"
            )
    return lines


def parse(text: str) -> Record:
    return {key: value for key, _, value in (line.partition(": ") for line in text.splitlines())}


def measure(include: Path, without: tuple[str, ...] = ()) -> Record:
    """Structs and fields come in the headers' order."""
    headers = sorted(path for path in include.glob("attnkit/*.h") if path.name not in without)
    text = "\n".join(header.read_text() for header in headers)
    text = re.sub(r"/\*.*?\*/", "", text, flags=re.S)
    source = ["#define CL_TARGET_OPENCL_VERSION 120", "#include <stdio.h>"]
    source += [f"#include <attnkit/{header.name}>" for header in headers]
    source += ["int main(void) {", *print_constants(text), *print_layouts(text), "}"]
    with tempfile.TemporaryDirectory() as directory:
        program = Path(directory) / "layouts"
        compiler = shlex.split(os.environ.get("CC", "cc"))
        command = [*compiler, "-I", str(include), "-x", "c", "-", "-o", str(program)]
        subprocess.run(command, input="\n".join(source), text=True, check=True)
        return parse(subprocess.check_output([program], text=True)) | find_functions(text)


def to_ctypes(declared: str, record: Record) -> str:
    name = declared.removeprefix("const ")
    if array := re.fullmatch(r"(.*) \[(\w+)\]", name):
        return f"{to_ctypes(array[1], record)} * {array[2]}"
    if name.endswith("*"):
        target = name[:-1].rstrip()
        if target == "char":
            return "c.c_char_p"
        is_known = f"struct {target}" in record or re.fullmatch(r".*\*|u?int\d+_t", target)
        return f"c.POINTER({to_ctypes(target, record)})" if is_known else "c.c_void_p"
    if f"struct {name}" in record or f"callback {name}" in record:
        return name
    if name.startswith("ak_"):
        return "c.c_int"  # an enumeration
    return "None" if name == "void" else "c.c_" + re.sub(r"(?<=\d)_t$", "", name)


def to_ctypes_list(declared: str, record: Record) -> str:
    """The result's type, then the parameters'."""
    types = re.split(r" \(|, ", declared.removesuffix(" (void)").rstrip(")"))
    return ", ".join(to_ctypes(one, record) for one in types)


def write_plain_options(record: Record) -> list[str]:
    """Those of attention that are just a flag of the description, or a field of it."""
    lines = ["", "class PlainAttentionOptions(TypedDict, total=False):"]
    row = r'{"--([a-z-]+)", [^,]+, OPTION_(FLAG|POSITIVE),[^"]+"([^"]+)"'
    for option, kind, meaning in re.findall(row, ATTENTION_OPTIONS.read_text()):
        name = option.replace("-", "_")
        if kind == "FLAG" and f"constant AK_ATTENTION_{name.upper()}" in record:
            lines.append(f"    {name}: bool  # {meaning}")
        elif f"field ak_attention_desc.{name}" in record:
            lines.append(f"    {name}: float | None  # {meaning}")
    return lines


def write_python(record: Record) -> str:
    def of_kind(prefix: str) -> list[tuple[str, str]]:
        return [(k.removeprefix(prefix), v) for k, v in record.items() if k.startswith(prefix)]

    lines = [
        '"""The C headers, under their own names. `scripts/abi.py --update` writes this."""',
        "",
    ]
    lines += ["import ctypes as c", "from typing import Any, TypedDict", ""]
    lines += ["from attnkit._struct import Struct, fields", "", "# fmt: off"]
    lines += [f"{name} = {value}" for name, value in of_kind("constant ")]
    lines += [f"{n} = c.CFUNCTYPE({to_ctypes_list(v, record)})" for n, v in of_kind("callback ")]
    for struct, _ in of_kind("struct "):
        lines += ["", f"class {struct}(Struct):", "    _fields_ = fields("]
        for kind, run in groupby(of_kind(f"field {struct}."), lambda f: f[1].split(", ", 2)[2]):
            for names in textwrap.wrap(" ".join(name for name, _ in run), 60):
                lines.append(f'        ({to_ctypes(kind, record)}, "{names}"),')
        lines.append("    )")
    lines += write_plain_options(record)
    lines += ["", "FUNCTIONS: dict[str, list[Any]] = {"]
    lines += [f'    "{n}": [{to_ctypes_list(v, record)}],' for n, v in of_kind("function ")]
    return "\n".join([*lines, "}", ""])


def find_exports(library: Path) -> Record:
    listing = subprocess.check_output(["nm", "--dynamic", "--defined-only", library], text=True)
    return {f"function {line.split()[-1]}": "not declared" for line in listing.splitlines()}


def find_breaks(old: Record, new: Record) -> list[str]:
    breaks = [f"{key} was removed" for key in old if key not in new]
    for key, value in new.items():
        kind, name = key.split()
        if key in old:
            grew = kind == "struct" and int(value) > int(old[key])
            if value != old[key] and not grew:
                breaks.append(f"{key} was ({old[key]}) and is now ({value})")
        elif kind == "field":
            # Older programs leave padding unset, so a new field must lie past all of it.
            old_size = int(old.get(f"struct {name.split('.')[0]}", 0))
            if int(value.split(",")[0]) < old_size:
                breaks.append(f"{key} was added within the struct's first {old_size} bytes")
    return breaks


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--include", type=Path, default=RUNTIME / "include")
    parser.add_argument("--record", type=Path, default=RUNTIME / "abi.txt")
    parser.add_argument("--python", type=Path, default=PYTHON_MODULE)
    parser.add_argument("--library", type=Path, help="take the functions from its exports")
    parser.add_argument("--update", action="store_true", help="record what was added")
    parser.add_argument("--allow-breaks", action="store_true", help="for what was never released")
    options = parser.parse_args()

    old = parse(options.record.read_text())
    new = measure(options.include)
    if options.library:
        exports = find_exports(options.library)
        new = exports | {k: v for k, v in new.items() if k in exports or "function " not in k}
    breaks = [] if options.allow_breaks else find_breaks(old, new)
    for problem in breaks:
        print(f"this breaks existing programs: {problem}", file=sys.stderr)
    if breaks:
        return 1
    module = write_python(measure(options.include, NOT_FOR_PYTHON))
    if options.update:
        options.python.write_text(module)
        options.record.write_text("".join(f"{key}: {new[key]}\n" for key in sorted(new)))
    elif new != old:
        added = ", ".join(key for key in sorted(new) if new[key] != old.get(key))
        print(f"not recorded: {added}\nrun scripts/abi.py --update", file=sys.stderr)
        return 1
    elif options.python.read_text() != module:
        print(f"{options.python} is stale\nrun scripts/abi.py --update", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
