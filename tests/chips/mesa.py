#!/usr/bin/env python3
"""Plans cases for a chip on Mesa's own driver, and shows what its compiler made of them."""

import argparse
import os
import re
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import listing

ROOT = Path(__file__).resolve().parents[2]
MESA = Path(os.environ.get("ATTNKIT_MESA", ROOT / ".deps/mesa"))
MODULES = ROOT / "build/tests"


@dataclass(frozen=True)
class Driver:
    """How to start a driver, and the names of its statistics."""

    manifest: str
    stand_in: str
    chip_variable: str
    listing_variable: tuple[str, str]
    syntax: listing.Syntax
    spills: tuple[str, ...]
    shown: tuple[str, ...]


RADV = Driver(
    "radeon",
    "libamdgpu_noop_drm_shim.so",
    "AMDGPU_GPU_ID",
    ("RADV_DEBUG", "cs,asm"),
    listing.AMD,
    ("Scratch size", "Spilled VGPRs"),
    ("VGPRs", "LDS size", "Subgroups per SIMD"),
)
ANV = Driver(
    "intel",
    str(MODULES / "libattnkit_intel_kernel.so"),
    "INTEL_GPU_ID",
    ("INTEL_DEBUG", "cs"),
    listing.INTEL,
    ("Scratch Memory Size", "Spills"),
    ("Max dispatch width", "Workgroup Memory Size"),
)
HONEYKRISP = Driver(
    "asahi",
    "libasahi_noop_drm_shim.so",
    "ASAHI_GPU_ID",
    ("AGX_MESA_DEBUG", "shaders"),
    listing.APPLE,
    ("Scratch", "Spills"),
    ("GPRs", "Threads"),
)


@dataclass(frozen=True)
class Chip:
    driver: Driver
    name: str  # for the stand-in
    role: str = ""  # see plans.c


CHIPS = {
    "rdna3.5": Chip(RADV, "strix1"),
    "rdna4": Chip(RADV, "gfx1201"),
    "rdna3.5-windows": Chip(RADV, "strix1", "windows"),
    "rdna4-windows": Chip(RADV, "gfx1201", "windows"),
    "rdna2": Chip(RADV, "navi21"),
    "vega": Chip(RADV, "renoir"),
    "lunar-lake": Chip(ANV, "64a0"),
    "battlemage": Chip(ANV, "e20b"),
    "alchemist": Chip(ANV, "56a0"),
    "meteor-lake": Chip(ANV, "7d55"),
    "tiger-lake": Chip(ANV, "9a49"),
    "unknown-intel": Chip(ANV, "64a0", "stranger"),
    "unknown-amd": Chip(RADV, "strix1", "stranger"),
    "m1": Chip(HONEYKRISP, "m1"),
}


@dataclass
class Program:
    name: str
    statistics: dict[str, str]
    spills: bool
    loops: list[listing.Loop]


@dataclass
class Plan:
    """A program that an earlier plan has built does not appear again."""

    case: str
    variant: str = ""
    tunables: str = ""
    passed_over: str = ""
    programs: list[Program] = field(default_factory=list)


@dataclass
class Result:
    device: str = ""
    version: str = ""
    profile: str = ""
    subgroup_size: str = ""
    plans: list[Plan] = field(default_factory=list)


def find(pattern: str) -> Path:
    for path in MESA.glob(pattern):
        return path
    raise SystemExit(f"{MESA} has no {pattern}; `./run test chips` unpacks Mesa if it is absent")


def run_on(chip: Chip, command: list[str], **variables: str) -> str:
    """Mesa is built for a later Debian, so it runs on the C library that was unpacked with it."""
    driver = chip.driver
    loader = find("usr/lib/*/ld-linux*.so.*")
    manifest = find(f"usr/share/vulkan/icd.d/{driver.manifest}_icd*.json")
    environment = {name: text for name, text in os.environ.items() if not name.startswith("VK_")}
    environment |= {
        "VK_DRIVER_FILES": str(manifest),
        "MESA_SHADER_CACHE_DISABLE": "true",
        driver.chip_variable: chip.name,
        **variables,
    }
    options = ["--library-path", str(loader.parent), "--preload", driver.stand_in]
    done = subprocess.run(
        [str(loader), *options, *command],
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    if done.returncode:
        raise SystemExit(f"{chip.name}: status {done.returncode} after\n{done.stdout[-2000:]}")
    return done.stdout


def read(driver: Driver, output: str) -> Result:
    result = Result()
    parts = re.split(r"^@(\w+) (.*)$", output, flags=re.MULTILINE)
    for before, word, rest in zip(parts[::3], parts[1::3], parts[2::3], strict=False):
        if word == "device":
            result.device, result.version, result.profile, result.subgroup_size = rest.split("\t")
        elif word == "case":
            result.plans.append(Plan(rest))
        elif word == "plan":
            plan = result.plans[-1]
            plan.variant, plan.tunables, plan.passed_over = rest.split("\t")
        elif (told := re.match(r"statistics of (\S+): (.*)", rest)) and result.plans:
            statistics = dict(re.findall(r"(?:^|, )([^=]+) = ([^,]+)", told[2]))
            loops = listing.multiplying_loops(driver.syntax, before)
            spills = any(statistics[name] != "0" for name in driver.spills)
            program = Program(told[1], statistics, spills, loops)
            result.plans[-1].programs.append(program)
    return result


def plan_cases(chip: Chip, arguments: list[str], **variables: str) -> tuple[Result, str]:
    variables |= dict([chip.driver.listing_variable], ATTNKIT_PIPELINE_STATS="1")
    if chip.role:
        variables["ATTNKIT_CHIP_ROLE"] = chip.role
    output = run_on(chip, [str(MODULES / "chip_plans"), *arguments], **variables)
    return read(chip.driver, output), output


def describe(chip: Chip, plan: Plan) -> str:
    lines = [f"{plan.case}: {plan.variant} {plan.tunables}"]
    if plan.variant == "none" or "spill" in plan.passed_over or "as tuned" in plan.passed_over:
        lines.append(f"    {plan.passed_over}")
    for program in plan.programs:
        names = chip.driver.shown + (chip.driver.spills if program.spills else ())
        shown = (f"{name} {program.statistics[name]}" for name in names)
        loops = "".join(f"; loop of {loop}" for loop in program.loops)
        lines.append(f"    {program.name}: {', '.join(shown)}{loops}")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chip", choices=CHIPS)
    parser.add_argument(
        "cases", help="globs, with commas, over the suite `models` and `compile --list`"
    )
    parser.add_argument("variant", nargs="?")
    parser.add_argument("tunables", nargs="?")
    parser.add_argument("--listing", type=Path, help="keep the machine code in this file")
    options = parser.parse_args()
    chip = CHIPS[options.chip]
    arguments = [word for word in (options.cases, options.variant, options.tunables) if word]
    result, output = plan_cases(chip, arguments)
    if options.listing:
        options.listing.write_text(output)
    print(f"{result.device}, {result.version}, profile {result.profile}")
    for plan in result.plans:
        print(describe(chip, plan))


if __name__ == "__main__":
    main()
