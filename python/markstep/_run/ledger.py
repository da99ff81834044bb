"""Weighs what the device has saved against what it has cost, from the engine's counters.

The unit is that of `markstep._run.work`. Each counter follows from what the script did, and none
from a timing, so a run repeats.
"""

from collections import Counter

from markstep._run.work import Work
from markstep._runtime.native import engine

# The debt that the device may run up, and the smaller one without compiling, which tends to end.
_ALLOWANCE, _STEADY_ALLOWANCE = 20_000_000, 4_000_000
# Earlier savings pay for a slow phase only up to here, so that a long one returns to the host.
_MOST_CREDIT = 25 * _ALLOWANCE
_FIRST_REVIEW, _CALLS_BETWEEN_REVIEWS = 8, 32

_PROGRAM_COST = 60_000
# A read in the middle of a step also splits the trace, waits, and stores what would have fused.
_PARTIAL_READ_COST = 60_000
_RECORDED_NODE_COST = 150
_COMPILED_NODE_COST = 3_000
_BYTE_COST = 1 / 16
_FALLBACK_COST = 10_000
# These are no faster than PyTorch's, and their operands are stored and copied. They and the
# fallbacks cost this many layers' outputs.
_SCATTERS = ("xla::index_add", "xla::scatter_add", "xla::scatter_reduce")
_SCATTER_LAYERS, _FALLBACK_LAYERS = 2, 1


class Ledger:
    def __init__(self) -> None:
        self._balance = self._steady_balance = 0.0
        self._calls_left = _FIRST_REVIEW
        self._saved = self._output_elements = 0.0
        self._layers = 0
        self._last = _read_counts()
        self._costs: dict[str, float] = {}
        self.has_paid = False

    def add_call(self, work: Work, size: int, is_training: bool, updates: bool) -> None:
        self._saved += work.saving(size, is_training, updates)
        self._output_elements += work.output_elements * size / work.size
        self._layers += work.layers
        self._calls_left -= 1
        if self._calls_left == 0:
            self._review()

    def excuse_upload(self, byte_count: int) -> None:
        """Leaves out the move of a model, which a return to the host would only repeat."""
        self._last["bytes"] += byte_count

    def is_overdrawn(self, times: int = 1) -> bool:
        is_losing_steadily = self._steady_balance < -times * _STEADY_ALLOWANCE
        return is_losing_steadily or self._balance < -times * _ALLOWANCE

    def largest_cost(self) -> str:
        return max(self._costs, key=self._costs.__getitem__)

    def _review(self) -> None:
        now = _read_counts()
        new, self._last = now - self._last, now
        layer = self._output_elements / max(self._layers, 1)
        nodes_per_program = new["nodes"] / max(new["programs"], 1)
        compiling = new["compiles"] * nodes_per_program * _COMPILED_NODE_COST
        self._costs = {
            "it reads a value after too little work": (
                new["programs"] * _PROGRAM_COST + new["partial_reads"] * _PARTIAL_READ_COST
            ),
            "its ops are too small": new["nodes"] * _RECORDED_NODE_COST - min(self._saved, 0),
            "its shapes keep changing": compiling,
            "it copies too much to and from the host": new["bytes"] * _BYTE_COST,
            "too many of its ops have no fast kernel": (
                new["fallbacks"] * (_FALLBACK_COST + _FALLBACK_LAYERS * layer)
                + new["scatters"] * _SCATTER_LAYERS * layer
            ),
        }
        gain = max(self._saved, 0) - sum(self._costs.values())
        self._balance = min(self._balance + gain, _MOST_CREDIT)
        self._steady_balance = min(self._steady_balance + gain + compiling, _MOST_CREDIT)
        self.has_paid |= self._balance > _ALLOWANCE
        self._saved = self._output_elements = self._layers = 0
        self._calls_left = _CALLS_BETWEEN_REVIEWS


def _read_counts() -> Counter[str]:
    def count(*names: str) -> int:
        return sum(engine.counter_value(name) or 0 for name in names)

    def total(name: str) -> int:
        data = engine.metric_data(name)
        return int(data[1]) if data else 0

    names = engine.counter_names()
    return Counter(
        programs=count("CachedCompile", "UncachedCompile"),
        compiles=count("UncachedCompile"),
        partial_reads=count("PartialReads"),
        nodes=total("TensorsGraphSize"),
        bytes=total("InboundData") + total("OutboundData"),
        fallbacks=count(*filter(_is_fallback, names)),
        scatters=count(*(each for each in names if each.startswith(_SCATTERS))),
    )


def _is_fallback(counter: str) -> bool:
    """A read has a counter of this form too, but its cost is that of its program."""
    return "::" in counter and not counter.startswith(("xla::", "aten::_local_scalar_dense"))
