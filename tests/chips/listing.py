"""Finds the loops that multiply in the machine code that Mesa's compilers print."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

LEAST_SCALAR_MULTIPLIES = 8  # a loop with fewer is no product's


@dataclass(frozen=True)
class Syntax:
    """Patterns for one instruction set. `jump` gives a label, or a distance in bytes."""

    start: str  # of the final listing
    line: str  # has the groups `label` and `text`, of which either may be missing
    jump: str
    multiplies: dict[str, str]  # by kind, the best first
    local: str
    narrow: str = "(?!)"  # reads of 16 bits from local memory


AMD = Syntax(
    start=r"^disasm:",
    line=r"^(?:(?P<label>BB\d+):|\t(?P<text>[^;\n]+))",
    jump=r"s_c?branch\w* (BB\d+)",
    multiplies={"matrix": r"v_wmma", "pairs": r"dot2", "f32": r"v_(?:dual_)?(?:fma|ma[cd])"},
    local=r"ds_(?:read|write|load|store)",
    narrow=r"ds_(?:read|load)_[ui]16",
)
INTEL = Syntax(
    start=r"^Native code",
    line=r"^(?:(?P<label>LABEL\d+):|(?P<text>[a-z(].*))",
    jump=r"while.*?(LABEL\d+)",
    multiplies={"matrix": r"dpas", "f32": r"mad\(\d+\) +g\d+<1>F"},
    local=r"\bsend",
)
APPLE = Syntax(
    start=r"^ +0: ",
    line=r"^ *(?P<label>[0-9a-f]+): [0-9a-f]+ +(?P<text>.*)",
    jump=r"jmp_any +(-\d+)",
    multiplies={"f32": r"ffma|fmadd"},
    local=r"\b(?:lload|lstore|local_|threadgroup_)",
)


@dataclass(frozen=True)
class Loop:
    """Counts of instructions in one pass."""

    kind: str
    multiplies: int
    local: int
    narrow: int
    total: int

    def __str__(self) -> str:
        return f"{self.multiplies} {self.kind}, {self.local} local, {self.total} in all"


def loop_bodies(syntax: Syntax, code: str) -> Iterator[tuple[range, list[str]]]:
    """A loop reaches from a label to a later jump to it."""
    places: dict[str, int] = {}
    texts: list[str] = []
    for line in re.finditer(syntax.line, code, re.MULTILINE):
        if line["label"]:
            places[line["label"]] = len(texts)
        if not line["text"]:
            continue
        texts.append(line["text"])
        if jump := re.search(syntax.jump, line["text"]):
            label = f"{int(line['label'], 16) + int(jump[1]):x}" if jump[1][0] == "-" else jump[1]
            if label in places:
                yield range(places[label], len(texts)), texts[places[label] :]


def count(pattern: str, texts: list[str]) -> int:
    return sum(bool(re.search(pattern, text)) for text in texts)


def multiplying_loops(syntax: Syntax, output: str) -> list[Loop]:
    """The innermost loops that multiply. Beside matrix multiplies, no other kind counts."""
    starts = [match.start() for match in re.finditer(syntax.start, output, re.MULTILINE)]
    codes = [output[start:end] for start, end in zip(starts, [*starts[1:], None], strict=False)]
    found: list[tuple[range, Loop]] = []
    for span, texts in loop_bodies(syntax, max(codes, key=len, default="")):
        for kind, pattern in syntax.multiplies.items():
            multiplies = count(pattern, texts)
            if multiplies >= (1 if kind == "matrix" else LEAST_SCALAR_MULTIPLIES):
                local, narrow = count(syntax.local, texts), count(syntax.narrow, texts)
                found.append((span, Loop(kind, multiplies, local, narrow, len(texts))))
                break
    found = [pair for pair in found if pair[1].kind == "matrix"] or found
    return [
        loop
        for span, loop in found
        if not any(
            other != span and other.start in span and other.stop <= span.stop for other, _ in found
        )
    ]
