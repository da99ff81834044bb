"""What the command and its worker processes say to each other, pickled over pipes.

The command sends a `Job` and gets `Ready`, or a `CommandError`. Then it sends a number of steps
and gets a `Measurement`, as often as it likes.
"""

import enum
import pickle
from dataclasses import dataclass
from typing import IO, Any

# The first step creates the optimizer's state, so the second is a different graph.
WARM_UP_STEPS = 3


class Engine(enum.Enum):
    MARKSTEP = "markstep"
    EAGER = "eager"
    TUNED = "tuned eager"
    COMPILE = "torch.compile"


@dataclass(frozen=True)
class Job:
    engine: Engine
    model: str
    batch_size: int | None
    image_size: int | None
    thread_count: int | None  # None leaves it to PyTorch.


@dataclass(frozen=True)
class Ready:
    input_shape: tuple[int, ...]
    optimizer: str
    thread_count: int
    warm_up_seconds: list[float]


@dataclass(frozen=True)
class Compilation:
    """What markstep has compiled since its process began."""

    graph_count: int
    seconds: float
    instruction_set: str


@dataclass(frozen=True)
class Measurement:
    seconds_per_step: float
    compilation: Compilation | None
    added_mib: int  # How far the process's peak size has grown since before the model was built.


def send(pipe: IO[bytes], message: object) -> None:
    pickle.dump(message, pipe)
    pipe.flush()


def receive(pipe: IO[bytes]) -> Any:
    """Raises EOFError once the other side is gone."""
    return pickle.load(pipe)
