"""Reads the mutations in the TOML files beside this one."""

from dataclasses import dataclass
from pathlib import Path

import tomllib

FOLDER = Path(__file__).resolve().parent
ROOT = FOLDER.parent.parent
DRIVERS = ("lavapipe", "lavapipe-matrix", "pocl")


class TableError(Exception):
    """A row that must be corrected."""


@dataclass(frozen=True)
class Mutation:
    name: str  # the row's heading
    table: str
    file: str
    old: str  # must occur exactly once in the file
    new: str
    driver: str = "lavapipe"
    variant: str = "portable"
    tunables: str = ""  # for code that a GPU runs by default and the software driver does not
    case: str = ""  # of the quick selection; it must catch the mutation
    says: str = ""  # part of the reason that the case must give
    fails_self_test: bool = False  # the library's own test must catch it too
    in_ci: bool = True  # CI only checks the others' old text, since each row costs a compilation

    def mutated_text(self) -> str:
        path = ROOT / self.file
        text = path.read_text(encoding="utf-8") if path.is_file() else ""
        count = text.count(self.old)
        if count != 1:
            raise TableError(
                f"update [{self.name}] in {self.table}: its old text occurs {count} times "
                f"in {self.file}, and must occur once: {self.old!r}"
            )
        return text.replace(self.old, self.new)


def read_row(name: str, table: str, fields: dict) -> Mutation:
    try:
        row = Mutation(name=name, table=table, **fields)
    except TypeError as error:
        raise TableError(f"update [{name}] in {table}: {error}") from None
    if row.driver not in DRIVERS:
        raise TableError(f"update [{name}] in {table}: the drivers are {', '.join(DRIVERS)}")
    if row.driver == "lavapipe-matrix" and not row.in_ci:
        raise TableError(f"update [{name}] in {table}: CI runs every row of the matrix kernels")
    return row


def read_mutations() -> list[Mutation]:
    return [
        read_row(name, str(path.relative_to(ROOT)), fields)
        for path in sorted(FOLDER.glob("*.toml"))
        for name, fields in tomllib.loads(path.read_text(encoding="utf-8")).items()
    ]
