"""`PT_XLA_DEBUG` and `XLA_SAVE_TENSORS_FILE`: a text for each graph that is submitted."""

import sys
import traceback
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import TextIO

from markstep._distributed import replicas
from markstep._profiler.graph_dot import to_dot
from markstep._runtime import metrics, sync_causes
from markstep._runtime.native import engine
from markstep._support import environment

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
    keeps_sources: bool = False


def _read_settings() -> _Settings:
    gives_advice = environment.XLA_DEBUG.is_on()
    settings = _Settings(
        level=environment.XLA_DEBUG_LEVEL.as_int(2 if gives_advice else 0),
        gives_advice=gives_advice,
        file=environment.XLA_DEBUG_FILE.get() or None,
        most_frames=environment.XLA_DEBUG_FRAMES.as_int(),
        graph_file=environment.GRAPH_FILE.get() or None,
        graph_format=environment.GRAPH_FORMAT.get(),
        keeps_sources=environment.IR_DEBUG.is_on() or environment.HLO_DEBUG.is_on(),
    )
    if settings.graph_file and (name := settings.graph_format) not in ("text", "dot", "hlo"):
        raise ValueError(f"XLA_SAVE_TENSORS_FMT must be text, dot or hlo, not {name!r}")
    return settings


class _Explainer:
    def __init__(self) -> None:
        self._settings = _Settings()
        self._has_seen_step = False

    def read_environment(self) -> None:
        settings = self._settings = _read_settings()
        is_wanted = settings.level > 0 or settings.graph_file is not None
        engine.observe(self._observe if is_wanted else None, settings.graph_file is not None)
        engine.keep_locations(settings.keeps_sources)

    def before_step(self, _device_index: int) -> None:
        """Reads the variables again at the first step: many scripts set them after the imports."""
        if not self._has_seen_step:
            self._has_seen_step = True
            self.read_environment()

    def after_step(self, _device_index: int) -> None:
        """Points at the counters that show a slow program."""
        if not self._settings.gives_advice or replicas.ordinal() != 0:
            return
        steps = metrics.counter_value("MarkStep") or 0
        lines = []
        for metric, warm_up in _WARM_UP_STEPS.items():
            count = (metrics.metric_data(metric) or (0,))[0]
            if steps > warm_up and 2 * count > steps:
                lines.append(f"{metric} too frequent: {count} counts during {steps} steps")
        if ops := metrics.executed_fallback_ops():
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
        settings, cause = self._settings, sync_causes.current.cause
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
            _write(text, f"{settings.graph_file}.{replicas.ordinal()}")
        if is_eager or replicas.ordinal() != 0:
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
read_environment = _explainer.read_environment
before_step, after_step = _explainer.before_step, _explainer.after_step
