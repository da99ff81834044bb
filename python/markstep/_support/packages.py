"""Where our packages are on disk, for the code that tells our stack frames from the user's."""

from pathlib import Path

MARKSTEP = Path(__file__).parents[1]
TORCH_XLA = MARKSTEP.with_name("torch_xla")
