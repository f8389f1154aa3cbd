#!/usr/bin/env python3
"""Holds each chip, as Mesa's own driver shows and compiles for it, to what its profile promises."""

import json
import os
import re
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from fnmatch import fnmatch

import listing
import mesa

# One call for each kind of program that `bench --suite models` needs.
MODEL_KINDS = (
    "seed-4096x128,llama-chunk-ggml,llama-chunk-q8,llama-decode-ggml,llama-decode-q4,"
    "qwen3.5-decode,gemma-window,gptoss-decode,mla-decode,mla-chunk,mla-prefill,whisper-encoder,"
    "siglip,sd15-cross,f32-prefill,qwen3.5-chunk"
)
FEW_KINDS = "seed-4096x128,llama-chunk-ggml,llama-decode-q4,qwen3.5-chunk,mla-decode"
# Rows of `attnkit compile`: the options that need the most registers, and the other operations.
HARD_CASES = "features-*,paged-*,decode-paged-*,backward-*,matmul-f16"
OTHER_OPERATIONS = "softmax-*,append-*,linear-*,delta-*,cross-*,sample-*"
EVERYTHING = f"{MODEL_KINDS},{HARD_CASES},{OTHER_OPERATIONS}"
# With a mask, ALiBi and softcap together, ANV spills 11 registers at a head size of 256. The tiles
# that avoid it would take a third more instructions in every other call of that size.
INTEL_CASES = EVERYTHING.replace("features-*", "features-f16-128")
BF16_CASES = "gemma-*,gptoss-*,siglip,backward-one-kv-*"


@dataclass(frozen=True)
class Budget:
    """A case's loops have multiplies of this kind, and for each at most so many instructions in
    all, and on local memory. A loop that leaves out hidden keys is spared."""

    case: str
    kind: str
    total: float
    local: float


@dataclass(frozen=True)
class Gate:
    chip: str
    profile: str
    subgroup_size: int
    cases: str
    portable: str  # the cases that `matrix` does not serve
    budgets: tuple[Budget, ...]


def matrix(narrow: tuple[float, float], wide: tuple[float, float]) -> tuple[Budget, ...]:
    return (
        Budget("seed-4096x128", "matrix", *narrow),
        Budget("llama-chunk-ggml", "matrix", *narrow),
        Budget("qwen3.5-chunk", "matrix", *wide),
    )


def backward(total: float, local: float) -> tuple[Budget, ...]:
    return tuple(Budget(f"backward-f16-{size}", "matrix", total, local) for size in (128, 256))


def portable(kind: str, total: float, local: float) -> tuple[Budget, ...]:
    cases = ("seed-4096x128", "llama-chunk-ggml", "qwen3.5-chunk")
    return tuple(Budget(case, kind, total, local) for case in cases)


# The longest come first.
GATES = (
    Gate(
        "rdna3.5",
        "amd-rdna3",
        32,
        EVERYTHING,
        f"f32-*,{BF16_CASES}",
        (*matrix((15, 5), (22, 6.5)), *backward(33, 6.5)),
    ),
    Gate(
        "rdna4",
        "amd-rdna4",
        32,
        f"{MODEL_KINDS},{HARD_CASES}",
        "f32-*",
        (*matrix((10, 2.5), (11, 3)), *backward(29, 4.5)),
    ),
    Gate("lunar-lake", "intel-xe2", 16, INTEL_CASES, "*", portable("f32", 2.2, 0.2)),
    Gate(
        "rdna3.5-windows",
        "amd-windows",
        32,
        f"{MODEL_KINDS},{HARD_CASES}",
        f"f32-*,mla-[cd]*,{BF16_CASES}",
        matrix((16, 4.5), (21, 5.5)),
    ),
    Gate("rdna2", "amd-rdna2", 32, EVERYTHING, "*", portable("pairs", 2, 0.4)),
    Gate("m1", "apple", 32, EVERYTHING, "*", portable("f32", 2.9, 0.2)),
    Gate("rdna4-windows", "amd-windows", 32, FEW_KINDS, "mla-*", matrix((11, 2.5), (17, 3.5))),
    Gate("alchemist", "intel-arc", 8, FEW_KINDS, "*", portable("f32", 2.7, 0.2)),
    Gate("meteor-lake", "intel", 32, FEW_KINDS, "*", portable("f32", 2.7, 0.2)),
    Gate("tiger-lake", "intel", 32, FEW_KINDS, "*", portable("f32", 2.7, 0.2)),
    Gate("vega", "amd", 64, FEW_KINDS, "*", portable("f32", 2, 0.4)),
)


def is_among(case: str, globs: str) -> bool:
    return any(fnmatch(case, glob) for glob in globs.split(","))


def check_budget(budget: Budget, loops: list[listing.Loop]) -> bool:
    """`matrix` has one loop of products, and `portable` one for each of its two."""
    within = [
        loop
        for loop in loops
        if loop.kind == budget.kind
        and loop.total <= budget.total * loop.multiplies
        and loop.local <= budget.local * loop.multiplies
        and not loop.narrow
    ]
    return len(within) >= (1 if budget.kind == "matrix" else 2)


def find_faults(gate: Gate, result: mesa.Result) -> list[str]:
    rules = {
        f"the driver is {result.version}": result.version.startswith("Mesa 26."),
        f"the profile is {result.profile}": result.profile == gate.profile,
        f"subgroups have {result.subgroup_size}": result.subgroup_size == str(gate.subgroup_size),
    }
    plans = {plan.case: plan for plan in result.plans if plan.programs}
    for glob in gate.cases.split(","):
        rules[f"no case is {glob}"] = any(fnmatch(plan.case, glob) for plan in result.plans)
    for plan in result.plans:
        wanted = "portable" if is_among(plan.case, gate.portable) else "matrix"
        is_free = plan.variant == "own" or is_among(plan.case, OTHER_OPERATIONS)
        rules[f"{plan.case} takes {plan.variant}: {plan.passed_over}"] = (
            plan.variant != "none" if is_free else plan.variant == wanted
        ) and "as tuned" not in plan.passed_over
        for program in plan.programs:
            if program.spills:
                rules[f"{program.name} spills in {plan.case}"] = False
    for budget in gate.budgets:
        loops = plans[budget.case].programs[0].loops if budget.case in plans else []
        rules[f"the loops are beyond {budget}"] = check_budget(budget, loops)
    return [f"{gate.chip}: {fault}" for fault, holds in rules.items() if not holds]


def pass_gate(gate: Gate) -> list[str]:
    chip = mesa.CHIPS[gate.chip]
    result, _ = mesa.plan_cases(chip, [gate.cases])
    print(
        "\n".join(
            [
                f"== {gate.chip}: {result.device}",
                *(mesa.describe(chip, plan) for plan in result.plans),
            ]
        ),
        flush=True,
    )
    return find_faults(gate, result)


def check_wrong_guesses() -> list[str]:
    """A stranger's default tiles spill. The plan must notice, from the cache too, as must the gates."""
    faults = []
    for name in ("unknown-intel", "unknown-amd"):
        with tempfile.TemporaryDirectory() as cache:
            for source in ("compiled attention-matrix", "loaded attention-matrix"):
                result, output = mesa.plan_cases(
                    mesa.CHIPS[name], ["qwen3.5-chunk"], ATTNKIT_CHIP_CACHE=cache
                )
                plan = result.plans[0]
                if (
                    source not in output
                    or plan.variant != "portable"
                    or "spills" not in plan.passed_over
                ):
                    faults.append(f"{name}: `{source}` was not passed over: {plan.passed_over}")
                if not any("spills in" in fault for fault in find_faults(GATES[0], result)):
                    faults.append(f"{name}: the gates missed a spill")
    return faults


def check_users_choice() -> list[str]:
    """What the user's tuning prefers has been timed, and stays although it spills."""
    tuning = {"operation": "attention", "variant": "matrix", "preferred": True}
    with tempfile.NamedTemporaryFile("w") as file:
        json.dump({"schema": 1, "entries": [{"name": "mine", "tunings": [tuning]}]}, file)
        file.flush()
        chip = mesa.CHIPS["unknown-amd"]
        result, _ = mesa.plan_cases(chip, ["qwen3.5-chunk"], ATTNKIT_CHIP_DEVICES=file.name)
    return [] if result.plans[0].variant == "matrix" else ["the user's choice was passed over"]


def check_listed_types() -> list[str]:
    """RADV has no bf16 matrices on RDNA3, and `devices` must not promise them."""
    command = [str(mesa.ROOT / "build/attnkit"), "devices", "--device", "vulkan"]
    listed = mesa.run_on(mesa.CHIPS["rdna3.5"], command)
    return [] if re.search(r"attention +matrix +on for f16\n", listed) else [listed]


def main() -> None:
    """Any arguments name the chips to try."""
    gates = [gate for gate in GATES if gate.chip in sys.argv[1:] or not sys.argv[1:]]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        jobs = [pool.submit(pass_gate, gate) for gate in gates]
        if not sys.argv[1:]:
            jobs += map(pool.submit, (check_wrong_guesses, check_users_choice, check_listed_types))
        faults = [fault for job in jobs for fault in job.result()]
    if faults or not jobs:
        sys.exit("\n".join(faults) or "no gate has such a chip")


if __name__ == "__main__":
    main()
