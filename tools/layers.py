"""Checks that includes run the way that the table in docs/architecture.md says."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def allowed_by_folder() -> dict[str, set[str]]:
    allowed: dict[str, set[str]] = {}
    table = (ROOT / "docs/architecture.md").read_text()
    for folder, uses in re.findall(r"^\| `src/(\w+)` \|.*\|(.*)\|$", table, re.MULTILINE):
        named = set(allowed) if "all above" in uses else set(re.findall(r"[\w/]+", uses))
        allowed[folder] = {folder, *named}.union(*(allowed.get(each, ()) for each in named))
    return allowed


def main() -> int:
    allowed, faults = allowed_by_folder(), 0
    for path in sorted((ROOT / "src").rglob("*.*")):
        own = allowed.get(path.relative_to(ROOT / "src").parts[0], set())
        for header in re.findall(r'^#include "(.*)"', path.read_text(), re.MULTILINE):
            if not any(header.startswith(f"{folder}/") for folder in own):
                print(f"{path.relative_to(ROOT)} may not include {header}")
                faults += 1
    return min(faults, 1)


if __name__ == "__main__":
    sys.exit(main())
