"""Runs `check` in the test-only command that mutant.c makes."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from mutation_table import Mutation

TIMEOUT_SECONDS = 900


@dataclass(frozen=True)
class Run:
    exit_status: int
    cases: list[dict]  # of the JSON report
    prose: str

    def with_status(self, status: str) -> list[dict]:
        return [case for case in self.cases if case["status"] == status]

    def __str__(self) -> str:
        return f"exit status {self.exit_status}\n{self.prose.rstrip()}"


class MutantCommand:
    def __init__(self, program: Path) -> None:
        self.program = program
        # A cache of its own, because it stores the verdicts of self-tests that were switched off.
        cache = program.parent / "mutant-cache"
        self.environment = {
            "POCL_CACHE_DIR": str(cache / "drivers"),
            "MESA_SHADER_CACHE_DIR": str(cache / "drivers"),
            **os.environ,
            "ATTNKIT_CACHE_DIR": str(cache / "programs"),
            "ATTNKIT_TUNING_FILE": str(cache / "no-tuning.json"),
            "POCL_WORK_GROUP_SPECIALIZATION": "0",  # or it compiles each program twice
        }
        (cache / "drivers").mkdir(parents=True, exist_ok=True)
        self.quick_cases = self.execute(["check", "--list"], {}).stdout.split()
        self.selectors = self.find_drivers()

    def execute(self, arguments: list[str], variables: dict) -> subprocess.CompletedProcess:
        return subprocess.run(
            [self.program, *arguments],
            env=self.environment | variables,
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECONDS,
        )

    def find_drivers(self) -> dict[str, str]:
        """Only software drivers, because a mutated kernel may write out of bounds."""
        selectors: dict[str, str] = {}
        for device in json.loads(self.execute(["devices", "--json", "-"], {}).stdout)["devices"]:
            variants = {variant["name"] for variant in device["variants"] if variant["available"]}
            if "llvmpipe" in device["driver"] and variants:
                driver = "lavapipe-matrix" if "matrix" in variants else "lavapipe"
                selectors.setdefault(driver, device["id"])
            elif "Portable Computing Language" in device["driver"] and device["software"]:
                selectors.setdefault("pocl", device["id"])
        if "lavapipe-matrix" in selectors:
            selectors.setdefault("lavapipe", selectors["lavapipe-matrix"])
        return selectors

    def check(self, row: Mutation, options: list[str], variables: dict) -> Run:
        device = self.selectors[row.driver]
        done = self.execute(["check", "--device", device, "--json", "-", *options], variables)
        cases = json.loads(done.stdout)["cases"] if done.stdout else []
        return Run(done.returncode, cases, done.stderr)

    def check_unmutated(self, row: Mutation) -> Run:
        return self.check(row, variant_options(row) + ["--filter", row.case], {})

    def check_mutated(self, row: Mutation, case: str | None) -> Run:
        """One case, or the quick selection. Self-tests are off, or they would stop a gross fault
        before any case could show that it sees it."""
        # The comment keeps the program, and so its cached verdict, apart from the tested one.
        variables = mutant_variables(row, "/* trusted */\n") | {"ATTNKIT_MUTANT_TRUSTED": "1"}
        options = variant_options(row) + (["--filter", case] if case else [])
        return self.check(row, options, variables)

    def check_as_a_user(self, row: Mutation) -> Run:
        """Self-tests are on, and no variant is named."""
        return self.check(row, ["--filter", row.case], mutant_variables(row, ""))


def variant_options(row: Mutation) -> list[str]:
    return ["--variant", row.variant] + (["--tunables", row.tunables] if row.tunables else [])


def mutant_variables(row: Mutation, ending: str) -> dict:
    return {"ATTNKIT_MUTANT_FILE": row.file, "ATTNKIT_MUTANT_TEXT": row.mutated_text() + ending}
