"""The manual names every environment variable that the sources do."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
IN_ENGINE = r'Switch \w+\{\s*"([A-Z]\w+)"'
IN_PYTHON = r'(?:environ(?:\.\w+\(|\[)|_is_on\(|whole_number\(|check_env_flag\()"([A-Z]\w+)"'


@pytest.mark.parametrize(
    ("files", "pattern"),
    [("src/**/*.h", IN_ENGINE), ("python/**/*.py", IN_PYTHON)],
    ids=["C++", "Python"],
)
def test_every_variable_is_listed(files, pattern):
    used = {name for path in ROOT.glob(files) for name in re.findall(pattern, path.read_text())}
    listed = set(re.findall(r"`(\w+)`", (ROOT / "docs/switches.md").read_text()))
    assert len(used) > 10
    assert used <= listed
