"""Holds the manual against the tree: its links, the paths that it names, tunables and options."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
FOLDERS = ["runtime", "host", "shaders", "cl", "tests", "scripts", "cmake"]
SUFFIXES = {".c", ".h", ".cl", ".comp", ".glsl", ".py", ".sh", ".cmake", ".txt", ".toml"}


def prose(page: Path) -> str:
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def sources(*folders: str) -> list[Path]:
    paths = (path for folder in folders for path in (ROOT / folder).rglob("*"))
    return sorted(path for path in paths if path.suffix in SUFFIXES)


def found_in(pattern: str, *folders: str) -> set[str]:
    found = {name for path in sources(*folders) for name in re.findall(pattern, path.read_text())}
    if not found:
        sys.exit(f"nothing in {folders} matches {pattern}, so this check needs a new pattern")
    return found


def broken_links() -> Iterator[str]:
    """Only the pages are installed, so a link must lead to one of them."""
    for page in PAGES:
        for name, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", prose(page)):
            target = (page.parent / name).resolve() if name else page
            if target not in PAGES or (anchor and anchor not in anchors(target)):
                yield f"{page.name} links to {name}#{anchor}, which is no page or heading"


def missing_paths() -> Iterator[str]:
    """A path with a capitalised placeholder, such as NAME, stands for no one file."""
    for page in PAGES:
        for name in re.findall(rf"(?<![\w/.-])(?:{'|'.join(FOLDERS)})/[\w/.*-]*", page.read_text()):
            if not re.search("/[A-Z]{3,}", name) and not any(ROOT.glob(name.rstrip("/."))):
                yield f"{page.name} names {name}, which does not exist"
    for path in sources(*FOLDERS):
        for name in re.findall(r"docs/[\w-]+\.md", path.read_text()):
            if ROOT / name not in PAGES:
                yield f"{path.relative_to(ROOT)} names {name}, which does not exist"


def wrong_tunables() -> Iterator[str]:
    section = prose(ROOT / "docs/devices.md").split("## Tunables")[1].split("\n## ")[0]
    cells = [row.split("|")[2] for row in section.splitlines() if row.startswith("|")]
    described = set(re.findall(r"`(\w+)`", " ".join(cells)))
    declared = found_in(r'"(\w+)", \w+, \w+, (?:true|false)\b', "runtime/ops", "runtime/plan")
    for name in sorted(described ^ declared):
        yield f"the tunable {name} is only in {'devices.md' if name in described else 'the code'}"


def missing_options() -> Iterator[str]:
    described = set(re.findall(r"--[a-z-]+", (ROOT / "docs/commands.md").read_text()))
    for name in sorted(found_in(r'\{"(--[a-z-]+)",', "host") - described):
        yield f"commands.md lacks the option {name}"


if __name__ == "__main__":
    faults = [*broken_links(), *missing_paths(), *wrong_tunables(), *missing_options()]
    sys.exit("\n".join(faults) or None)
