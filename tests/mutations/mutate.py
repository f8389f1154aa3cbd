"""Shows that the quick `attnkit check` catches each kernel mutation in the TOML files here.

A row's case must belong to the quick selection, pass as the kernel is, and fail with exit status 1
once the kernel is mutated. A compile error or a crash is no catch.
"""

import argparse
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path

from mutant_command import MutantCommand, Run
from mutation_table import DRIVERS, ROOT, Mutation, TableError, read_mutations

WRONG_NUMBERS = 1


class NotCaughtError(Exception):
    """Why a row proves nothing."""


def expect(condition: object, complaint: str, run: Run | None = None) -> None:
    if not condition:
        raise NotCaughtError(f"{complaint}: {run}" if run else complaint)


def expect_self_test_failure(command: MutantCommand, row: Mutation) -> None:
    """An application would get the next variant, but `check` must not hide the fault."""
    for verdict in ("a fresh", "a cached"):
        run = command.check_as_a_user(row)
        failed = [c["variant"] for c in run.with_status("fail") if "self-test" in c["reason"]]
        shown = failed == [row.variant] and run.exit_status == WRONG_NUMBERS
        expect(shown, f"check does not fail on {verdict} failure of the self-test", run)


def expect_catch(command: MutantCommand, row: Mutation, unmutated: Run) -> str:
    """Returns the reason that the case gave."""
    expect(row.case in command.quick_cases, f'"{row.case}" is no case of the quick selection')
    passed = unmutated.exit_status == 0 and unmutated.with_status("pass")
    expect(passed, f"{row.case} does not pass unmutated", unmutated)
    run = command.check_mutated(row, row.case)
    expect(run.exit_status != 0, f"it survived {row.case}; try --search", run)
    failed = run.with_status("fail")
    expect(failed and run.exit_status == WRONG_NUMBERS, "it did not get as far as numbers", run)
    reason = failed[0]["reason"]
    expect(row.says in reason, f'the failure does not say "{row.says}"', run)
    if row.fails_self_test:
        expect_self_test_failure(command, row)
    return reason


def judge(command: MutantCommand, row: Mutation, unmutated: Run) -> tuple[bool, str]:
    try:
        return True, f"{row.case}: {expect_catch(command, row, unmutated)}"
    except (NotCaughtError, TableError) as error:
        return False, str(error)


def setting_of(row: Mutation) -> tuple[str, ...]:
    return row.driver, row.variant, row.tunables, row.case


def run_rows(command: MutantCommand, rows: list[Mutation], jobs: int) -> bool:
    settings = {setting_of(row): row for row in rows}
    caught_count = 0
    with ThreadPoolExecutor(jobs) as pool:
        runs = pool.map(command.check_unmutated, settings.values())
        unmutated = dict(zip(settings, runs, strict=True))
        verdicts = pool.map(lambda row: judge(command, row, unmutated[setting_of(row)]), rows)
        for row, (caught, words) in zip(rows, verdicts, strict=True):
            print(f"{'caught' if caught else 'NOT CAUGHT'} {row.name}: {words}", flush=True)
            caught_count += caught
    print(f"{caught_count} of {len(rows)} mutations caught")
    return caught_count == len(rows)


def run_controls(command: MutantCommand, row: Mutation) -> bool:
    """Spoils a good row in each way that must not count as a catch."""
    controls = {
        "it survived": replace(row, new=row.old),
        "it did not get as far as numbers": replace(row, new="@"),
        "no case of the quick selection": replace(row, case="softmax/f32-5x1"),
        "does not say": replace(row, says="what no failure says"),
        f"update [{row.name}]": replace(row, old="what no kernel says"),
    }
    unmutated = command.check_unmutated(row)
    sound = True
    for complaint, control in controls.items():
        caught, words = judge(command, control, unmutated)
        if caught or complaint not in words:
            print(f'A CONTROL FAILED: expected "{complaint}", got: {words}')
            sound = False
    return sound


def search(command: MutantCommand, row: Mutation) -> bool:
    run = command.check_mutated(row, None)
    failed = run.with_status("fail")
    print(f"{row.name}: {len(failed)} of {len(run.cases)} quick cases fail")
    for case in failed:
        print(f"  {case['name']}: {case['reason']}")
    if run.exit_status not in (0, WRONG_NUMBERS):
        print(run)
    return run.exit_status == WRONG_NUMBERS


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="GLOB", help="the mutations; default: all")
    parser.add_argument(
        "--search",
        action="store_true",
        help="run the whole quick selection on each row's variant, and list the cases that fail",
    )
    parser.add_argument("--ci", action="store_true", help="leave out the rows with in_ci = false")
    parser.add_argument("--without", choices=DRIVERS, help="leave out the rows of this driver")
    parser.add_argument("--jobs", type=int, default=os.cpu_count() or 1)
    parser.add_argument("--command", type=Path, default=ROOT / "build/tests/attnkit-mutant")
    return parser.parse_args()


def choose_rows(arguments: argparse.Namespace) -> list[Mutation]:
    rows = read_mutations()
    for pattern in arguments.names:
        if not any(fnmatch(row.name, pattern) for row in rows):
            raise TableError(f'no mutation is named "{pattern}"')
    patterns = arguments.names or ["*"]
    rows = [row for row in rows if any(fnmatch(row.name, pattern) for pattern in patterns)]
    stale = []
    for row in rows:
        try:
            row.mutated_text()
        except TableError as error:
            stale.append(str(error))
    if stale:
        raise TableError("\n".join(stale))
    rows = [row for row in rows if row.in_ci or not arguments.ci]
    return [row for row in rows if row.driver != arguments.without]


def main() -> int | str:
    arguments = parse_arguments()
    try:
        rows = choose_rows(arguments)
    except TableError as error:
        return str(error)
    if not arguments.command.is_file():
        return f"{arguments.command} is missing; build the target attnkit_mutant"
    command = MutantCommand(arguments.command.resolve())
    missing = {row.driver for row in rows} - command.selectors.keys()
    if missing:
        return f"these drivers are missing: {', '.join(sorted(missing))}"
    if arguments.search:
        results = [search(command, row) for row in rows]
    else:
        results = [run_rows(command, rows, arguments.jobs)]
        if not arguments.names:
            cheap_row = next(row for row in rows if row.case.startswith("softmax/"))
            results.append(run_controls(command, cheap_row))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
