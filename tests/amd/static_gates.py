#!/usr/bin/env python3
"""Builds what `attnkit compile` wrote into AMD machine code, and holds it to the static limits.

Prints a Markdown table of the figures. The exit status is 1 when a limit is broken.
"""

import argparse
import json
import os
import re
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

MAX_LDS_BYTES = 65536
MAX_VECTOR_PER_WMMA = 7
MIX_CASE = "prefill-f16-128"
PREFETCHING_CASES = (".prefill-", ".decode-f16")  # aligned rows, and no other loads in the loop
WMMA_CYCLES = 32
MAX_BACKWARD_VECTOR_PER_WMMA = 12  # without a mask, softcap or ALiBi
MAX_MATMUL_VECTOR_PER_WMMA = 4


@dataclass
class Block:
    """Straight-line code. RARE_PATH() in the kernel marks the start of what most steps skip."""

    opcodes: list[str] = field(default_factory=list)
    successors: list[str] = field(default_factory=list)
    is_rare: bool = False


@dataclass
class Figures:
    registers: int
    waves: int
    scratch_bytes: int
    lds_bytes: int
    wmma_count: int
    loop: Counter[str]  # by kind, along a step that takes no rare path
    overlapped: int  # of those WMMAs, how many run beside the next loads
    swizzles: set[int]  # the lane bits that are flipped


def kind_of(opcode: str) -> str:
    kinds = {"v_wmma": "wmma", "v_": "vector", "ds_": "lds", "global_": "global"}
    return next((kind for start, kind in kinds.items() if opcode.startswith(start)), "other")


def split_blocks(code: str) -> dict[str, Block]:
    block = Block()
    blocks = {"entry": block}
    for line in code.splitlines():
        words = line.split()
        if label := re.match(r"(\.LBB\d+_\d+|; %bb\.\d+):", line):
            if block.opcodes[-1:] not in (["s_branch"], ["s_endpgm"]):
                block.successors.append(label[1])
            block = blocks[label[1]] = Block()
        elif line.strip() == "; rare path":
            block.is_rare = True
        elif words and words[0][0] not in ";.":
            wait = re.search(r"s_waitcnt .*(vmcnt\(\d+\))", line)
            block.opcodes.append(wait[1] if wait else words[0])
            if words[0].startswith(("s_branch", "s_cbranch")):
                block.successors.append(words[1])
    return blocks


def reachable(blocks: dict[str, Block], start: str) -> set[str]:
    found: set[str] = set()
    waiting = list(blocks[start].successors)
    while waiting:
        name = waiting.pop()
        if name not in found and not blocks[name].is_rare:
            found.add(name)
            waiting += blocks[name].successors
    return found


def hot_loop(blocks: dict[str, Block]) -> list[str]:
    """The opcodes of every block on any cycle through the first WMMA that avoids the rare paths."""
    for start, block in blocks.items():
        if "wmma" in map(kind_of, block.opcodes):
            ahead = reachable(blocks, start)
            loop = [name for name in blocks if name in ahead and start in reachable(blocks, name)]
            return [opcode for name in loop for opcode in blocks[name].opcodes]
    return []


def count_overlapped(loop: list[str]) -> int:
    """The WMMAs that run while a load is in flight, in the second of two turns of the loop."""
    in_flight = overlapped = 0
    for index, opcode in enumerate(loop + loop):
        if opcode.startswith("global_load"):
            in_flight += 1
        elif opcode.startswith("vmcnt("):
            in_flight = min(in_flight, int(opcode[6:-1]))
        elif kind_of(opcode) == "wmma" and index >= len(loop):
            overlapped += in_flight > 0
    return overlapped


def read_figures(assembly: str) -> Figures:
    # Newer compilers also keep an unused copy of the kernel as a plain function.
    code, notes = assembly.split("\nrun:", 1)[1].split("\n.Lfunc_end", 1)

    def note(name: str) -> int:
        return int(re.findall(rf"^; {name}: (\d+)", notes, re.MULTILINE)[0])

    loop = hot_loop(split_blocks(code))
    return Figures(
        registers=note("NumVgprs"),
        waves=note("Occupancy"),
        scratch_bytes=note("ScratchSize"),
        lds_bytes=note("LDSByteSize"),
        wmma_count=code.count("v_wmma_"),
        loop=Counter(map(kind_of, loop)),
        overlapped=count_overlapped(loop),
        swizzles={int(bit) for bit in re.findall(r"swizzle\(SWAP,(\d+)\)", code)},
    )


def build(options: argparse.Namespace, chip: str, compiler: str, program: Any) -> Figures:
    source = options.directory / program["file"]
    assembly = source.with_suffix(f".{Path(compiler).name}.s")
    clang = [compiler, "-target", "amdgcn-amd-amdhsa", f"-mcpu={chip}"]
    language = ["-x", "cl", "-O3", f"--rocm-device-lib-path={options.device_libs}"]
    build_options = program["build_options"].split()
    subprocess.run([*clang, *language, *build_options, "-S", source, "-o", assembly], check=True)
    subprocess.run([*clang, assembly, "-o", assembly.with_suffix(".hsaco")], check=True)
    return read_figures(assembly.read_text())


def define_of(source: str, name: str) -> int:
    return int(re.findall(rf"^#define {name} (\d+)$", source, re.MULTILINE)[0])


def backward_rules(source: str, figures: Figures) -> dict[str, bool]:
    """The kernel has a second copy of its loop, for attempts that take care."""
    wmma, vector = figures.loop["wmma"], figures.loop["vector"]
    least_waves = 6 if define_of(source, "HEAD_SIZE") <= 128 else 4
    # The barrier at which parts meet waits for the loads, half way through a step or later.
    least_overlapped = wmma if define_of(source, "PARTS") == 1 else wmma // 2
    is_plain = define_of(source, "RAW_SCORES") and not any(
        define_of(source, feature) for feature in ("MASK_DTYPE", "HAS_DROPOUT")
    )
    return {
        f"has {wmma} of {figures.wmma_count} WMMA in its loop": 0 < 2 * wmma == figures.wmma_count,
        f"runs {figures.waves} waves a SIMD, not {least_waves}": figures.waves >= least_waves,
        f"overlaps {figures.overlapped} of {wmma} WMMA with loads": (
            figures.overlapped >= least_overlapped
        ),
        f"has {vector} vector instructions for {wmma} WMMA": (
            not is_plain or vector <= MAX_BACKWARD_VECTOR_PER_WMMA * wmma
        ),
    }


def matmul_rules(figures: Figures) -> dict[str, bool]:
    wmma, vector = figures.loop["wmma"], figures.loop["vector"]
    return {
        # Ragged steps have a loop of their own, over one block of the depth.
        f"has {wmma} of {figures.wmma_count} WMMA in its loop": 0 < figures.wmma_count < 2 * wmma,
        f"runs {figures.waves} waves a SIMD, not 5": figures.waves >= 5,
        f"overlaps {figures.overlapped} of {wmma} WMMA with loads": figures.overlapped == wmma,
        f"has {vector} vector instructions for {wmma} WMMA": (
            vector <= MAX_MATMUL_VECTOR_PER_WMMA * wmma
        ),
    }


def find_faults(program: Any, source: str, figures: Figures) -> list[str]:
    rules = {
        f"uses {figures.scratch_bytes} bytes of scratch": figures.scratch_bytes == 0,
        f"uses {figures.lds_bytes} bytes of LDS": figures.lds_bytes <= MAX_LDS_BYTES,
    }
    if program["name"] == "attention-wmma":
        head_size = define_of(source, "HEAD_SIZE")
        least_waves = 6 if head_size <= 128 else 5 if head_size <= 256 else 4
        wmma, vector = figures.loop["wmma"], figures.loop["vector"]
        rules[f"has {wmma} of {figures.wmma_count} WMMA in its loop"] = (
            0 < wmma == figures.wmma_count
        )
        rules[f"runs {figures.waves} waves a SIMD, not {least_waves}"] = (
            figures.waves >= least_waves
        )
        if any(kind in program["file"] for kind in PREFETCHING_CASES):
            # Where V may be a part of K, only K is sure to be loading, while V is multiplied.
            of_values = define_of(source, "OUT_BLOCKS") * define_of(source, "TURN_DEPTHS")
            rules[f"overlaps {figures.overlapped} of {wmma} WMMA with loads"] = (
                figures.overlapped >= (of_values if define_of(source, "MAY_SHARE_LOADS") else wmma)
            )
        if MIX_CASE in program["file"]:
            rules[f"has {vector} vector instructions for {wmma} WMMA"] = (
                vector <= MAX_VECTOR_PER_WMMA * wmma
            )
    elif program["name"] == "attention-backward-wmma":
        rules |= backward_rules(source, figures)
    elif program["name"] == "matmul-wmma" or program["name"].startswith("projection-"):
        rules |= matmul_rules(figures)
    elif program["name"] == "softmax" and program["subgroup_size"]:
        lanes = min(define_of(source, "ROW_THREADS"), program["subgroup_size"])
        wanted = {bit for bit in (1, 2, 4, 8, 16) if bit < lanes}
        rules[f"swaps lanes by {figures.swizzles}, not {wanted}"] = figures.swizzles == wanted
    return [fault for fault, holds in rules.items() if not holds]


def find_gaps(programs: list[Any], sources: list[str]) -> list[str]:
    """What the default set lacks for the limits to mean anything."""
    root = Path(__file__).resolve().parents[2]
    kernels = [p for p in root.glob("runtime/ops/*/kernels/*") if p.suffix in (".h", ".cl")]
    gaps = [
        f"no row of host/ops/table.c reaches {path.relative_to(root)}"
        for path in kernels
        if re.search(r"^DEFINE_ENTRY\(", path.read_text(), re.MULTILINE)
        and "_cpu" not in path.name
        and not path.name.startswith("ceiling_")  # no plan holds these
        and path.name != "attention_direct.h"  # only a tunable reaches it, so it has its own run
        and not any(f'#line 1 "{path.relative_to(root).as_posix()}"' in text for text in sources)
    ]
    files = " ".join(program["file"] for program in programs)
    cases = [f"prefill-{dtype}-{size}" for dtype in ("f16", "bf16") for size in (64, 128, 256)]
    cases += ["backward-f16-64", "backward-f16-128", "backward-f16-256", "matmul-f16"]
    jobs = ("logits", "summaries", "gradient", "dhidden", "dweight")
    gaps += [f"wmma lacks projection-{job}" for job in jobs if f"projection-{job}." not in files]
    return gaps + [f"wmma lacks {case}" for case in cases if f"-wmma.{case}." not in files]


def format_row(compiler: str, program: Any, figures: Figures) -> str:
    cells = [program["file"][:-3].split(".", 1)[1], compiler, figures.registers, figures.waves]
    cells += [figures.lds_bytes, figures.scratch_bytes]
    wmma, vector = figures.loop["wmma"], figures.loop["vector"]
    if wmma:
        share = WMMA_CYCLES * wmma / (WMMA_CYCLES * wmma + vector)
        cells += [wmma, vector, figures.loop["lds"], f"{vector / wmma:.1f}", f"{share:.0%}"]
    return "| " + " | ".join(map(str, cells)) + " |"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="what `attnkit compile --out` wrote")
    parser.add_argument("--device-libs", required=True, help="ROCm's amdgcn/bitcode folder")
    parser.add_argument("--compiler", action="append", required=True, help="may be repeated")
    parser.add_argument("--default-set", action="store_true", help="it must reach every kernel")
    options = parser.parse_args()

    manifest = json.loads((options.directory / "manifest.json").read_text())
    chip, programs = manifest["devices"][0]["name"], manifest["programs"]
    sources = {p["file"]: (options.directory / p["file"]).read_text() for p in programs}
    faults = find_gaps(programs, list(sources.values())) if options.default_set else []
    jobs = [(compiler, program) for program in programs for compiler in options.compiler]
    print("| Program | Compiler | VGPRs | Waves | LDS | Scratch ", end="")
    print("| WMMA | Vector | LDS ops | Ratio | Ceiling |\n" + "|---" * 11 + "|")
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = pool.map(lambda job: build(options, chip, *job), jobs)
        for (compiler, program), figures in zip(jobs, results, strict=True):
            print(format_row(compiler, program, figures), flush=True)
            found = find_faults(program, sources[program["file"]], figures)
            faults += [f"{program['file']} under {compiler} {fault}" for fault in found]
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
