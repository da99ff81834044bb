"""`PT_XLA_DEBUG` and `XLA_SAVE_TENSORS_FILE`: a text for each graph that is submitted."""

import sys
import traceback
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import TextIO

from torch_xla import _environment, _replicas
from torch_xla._native import engine
from torch_xla._profiler import causes
from torch_xla._profiler.events import READ_OP
from torch_xla._profiler.graph_dot import to_dot
from torch_xla.debug import metrics

_SIZE_NAMES = (
    "Graph input",
    "Graph output",
    "Aliased Input",
    "Intermediate tensor",
    "Compiled program",
)
# Every program compiles in its first steps.
_WARM_UP_STEPS = {"CompileTime": 10, "TransferFromDeviceTime": 0}


@dataclass(frozen=True)
class _Settings:
    level: int = 0
    gives_advice: bool = False
    file: str | None = None
    most_frames: int = 0
    graph_file: str | None = None
    graph_format: str = "text"
    keeps_places: bool = False


class _Explainer:
    def __init__(self) -> None:
        self._settings = _Settings()

    def read_environment(self) -> None:
        settings = _Settings(
            _environment.debug_level(),
            _environment.gives_advice(),
            _environment.debug_file(),
            _environment.debug_frame_count(),
            _environment.graph_file(),
            _environment.graph_format(),
            _environment.keeps_source_lines(),
        )
        self._settings = settings
        is_wanted = settings.level > 0 or settings.graph_file is not None
        engine.observe(self._observe if is_wanted else None, settings.graph_file is not None)
        engine.keep_places(settings.keeps_places)

    def advise(self) -> None:
        """Points at the counters that show a slow program, after a step."""
        if not self._settings.gives_advice or _replicas.ordinal() != 0:
            return
        steps = metrics.counter_value("MarkStep") or 0
        lines = []
        for metric, warm_up in _WARM_UP_STEPS.items():
            count = (metrics.metric_data(metric) or (0,))[0]
            if steps > warm_up and 2 * count > steps:
                lines.append(f"{metric} too frequent: {count} counts during {steps} steps")
        if ops := [op for op in metrics.executed_fallback_ops() if op != READ_OP]:
            lines.append(f"Op(s) not lowered: {', '.join(ops)}")
        if lines:
            _write(_prefixed("pt-xla-profiler: ", lines), self._settings.file or sys.stdout)

    def _observe(
        self,
        graph: str,
        graph_hash: int,
        was_compiled: bool,
        is_eager: bool,
        input_count: int,
        output_count: int,
        sizes: tuple[int, ...],
    ) -> None:
        settings, cause = self._settings, causes.current.cause
        stack = islice(traceback.walk_stack(sys._getframe().f_back), settings.most_frames)
        frames = [f"  {at.f_code.co_name} ({at.f_code.co_filename}:{line})" for at, line in stack]
        name = [f"  Graph Name: {_one_line(cause.graph_name)}"] if cause.graph_name else []
        description = [
            f"  {cause.words}",
            "Graph Info: ",
            *name,
            f"  Graph Hash: {graph_hash:016x}",
            f"  Number of Graph Inputs: {input_count}",
            f"  Number of Graph Outputs: {output_count}",
            "Python Frame Triggered Execution: ",
            *frames,
        ]
        if settings.graph_file is not None:
            body = to_dot(graph, "submitted") if settings.graph_format == "dot" else graph
            head = _prefixed("", ["[Submitted graph]", "Cause", *description])
            text = f"{head}\n## BEGIN_GRAPH\n{body}## END_GRAPH\n\n"
            _write(text, f"{settings.graph_file}.{_replicas.ordinal()}")
        if is_eager or _replicas.ordinal() != 0:
            return
        text = ""
        if was_compiled and settings.level >= 1:
            text += _block("Compilation", ["Compilation Cause", *description])
            named_sizes = zip(_SIZE_NAMES, sizes, strict=True)
            text += _block(
                "Post Compilation",
                [f"{what} size: {size / 2**30:.6f} GB" for what, size in named_sizes],
            )
        if settings.level >= 2:
            text += _block("Execution", ["Execution Cause", *description])
        if text:
            _write(text, settings.file or sys.stderr)


def _one_line(text: str) -> str:
    return " ".join(text.splitlines())


def _prefixed(prefix: str, lines: Iterable[str]) -> str:
    return "".join(f"{prefix}{line}\n" for line in lines)


def _block(topic: str, lines: list[str]) -> str:
    return "\n" + _prefixed(f"{topic} Analysis: ", ["=" * 80, *lines, "-" * 80, "=" * 80])


def _write(text: str, destination: str | TextIO) -> None:
    if isinstance(destination, str):
        with open(destination, "a", encoding="utf-8", errors="backslashreplace") as file:
            file.write(text)
    else:
        destination.write(text)


_explainer = _Explainer()
read_environment, advise = _explainer.read_environment, _explainer.advise
