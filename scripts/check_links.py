"""Checks that each relative link in the Markdown files names a file, and a heading in it."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CODE_BLOCK = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)
CODE_SPAN = re.compile(r"`[^`\n]*`")
LINK = re.compile(r"\]\((?![a-z]+:)([^)#\s]*)(?:#([^)\s]*))?\)")
HEADING = re.compile(r"^#+ (.*)", re.MULTILINE)


def prose_of(page: Path) -> str:
    return CODE_BLOCK.sub("", page.read_text())


def anchors_of(page: Path) -> set[str]:
    """Returns the anchors that GitHub gives the page's headings."""
    headings = HEADING.findall(prose_of(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page: Path) -> list[str]:
    broken = []
    for path, anchor in LINK.findall(CODE_SPAN.sub("", prose_of(page))):
        target = page.parent / path if path else page
        if not target.exists():
            broken.append(f"there is no file {path}")
        elif anchor and anchor not in anchors_of(target):
            broken.append(f"{path or 'this page'} has no heading #{anchor}")
    return broken


def main() -> int:
    names = subprocess.check_output(["git", "ls-files", "*.md"], cwd=ROOT, text=True).splitlines()
    faults = [f"{name}: {fault}." for name in names for fault in broken_links(ROOT / name)]
    print(*faults, f"{len(faults)} broken links in {len(names)} pages.", sep="\n")
    return 1 if faults or not names else 0


if __name__ == "__main__":
    sys.exit(main())
