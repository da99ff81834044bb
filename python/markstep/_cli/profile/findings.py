"""A run's report, as the sentences and tables that the summary and the page share."""

import os
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

PARTS = ("Recording", "Compiling", "Running", "Waiting for data", "Other Python")
_COMPILING = PARTS.index("Compiling")


@dataclass(frozen=True)
class Table:
    key: str
    title: str
    remark: str
    columns: tuple[str, ...]
    number_count: int  # Of the first columns, which hold numbers.
    rows: list[tuple[str, ...]]


def format_time(nanoseconds: float) -> str:
    if nanoseconds >= 1e9:
        return f"{nanoseconds / 1e9:.2f} s"
    return f"{nanoseconds / 1e6:.{1 if nanoseconds >= 1e7 else 2 if nanoseconds >= 1e5 else 3}f} ms"


def short_source(source: str) -> str:
    """Relative to the current folder, or to the folder of installed packages."""
    return source.removeprefix(os.getcwd() + os.sep).rpartition(f"site-packages{os.sep}")[2]


class Findings:
    def __init__(self, script: str, report: dict[str, Any]) -> None:
        self.script = script
        self.report = report
        self.step_splits: list[list[int]] = [split for _, *split in report["steps"]]

    def facts(self) -> list[str]:
        flops, streamed = self.report["peaks"]
        ordinal, replica_count = self.report["replica"]
        compiles = self.report["compiles"]
        facts = [
            _counted(len(self.step_splits), "step"),
            _counted(len(compiles), "compile") if compiles else "nothing ran on the device",
            f"peak memory {self.report['peak_memory'] / 2**20:.1f} MiB",
            f"{self.report['threads']} threads of {self.report['instruction_set']} reach "
            f"{flops / 1e9:.0f} GFLOP/s and {streamed / 1e9:.1f} GB/s",
        ]
        if replica_count > 1:
            facts.append(f"replica {ordinal} of {replica_count}")
        if dropped := self.report["dropped"]:
            facts.append(f"{dropped} events are missing, as too many came between two step ends")
        return facts

    def splits(self) -> dict[str, Sequence[float]]:
        """The training thread's time, with a number for each of `PARTS`."""
        splits: dict[str, Sequence[float]] = {}
        if steady := [split for split in self.step_splits if not split[_COMPILING]]:
            splits["Mean step without a compile"] = [
                statistics.fmean(part) for part in zip(*steady, strict=True)
            ]
        everything = zip(*self.step_splits, self.report["after_steps"], strict=True)
        splits["Whole run"] = [sum(part) for part in everything]
        return splits

    def tables(self) -> list[Table]:
        tables = [
            self._recompiles(),
            self._by_line(
                "reads",
                "Reads that stalled",
                "Python waited for a value. Read it less often, or in a step closure.",
                "Op",
            ),
            self._by_line(
                "loaders",
                "Waits for data",
                "The next batch was not ready.",
                "Loader",
            ),
            self._aten_ops(),
            self._kernels(),
        ]
        collectives = self._by_line(
            "collectives",
            "Collectives",
            "They run beside the kernels. Their times include the wait for the other replicas.",
            "Collective",
        )
        return [*tables, collectives] if collectives.rows else tables

    def _rows(self, table: str) -> list[list[Any]]:
        return list(self.report["tables"].get(table, []))

    def _recompiles(self) -> Table:
        rows: list[tuple[str, ...]] = [
            (
                format_time(each["duration"]),
                str(each["step"]) if each["step"] <= len(self.step_splits) else "after",
                short_source(each["source"]),
                each["what"],
                each["detail"],
            )
            for each in self.report["compiles"]
            if each["what"] != "first"
        ]
        remark = (
            "Code that had been compiled before, against its nearest cached graph. "
            "A few in the first three steps are normal."
        )
        columns = ("Time", "Step", "Line", "Differs in", "How")
        return Table("recompiles", "Recompiles", remark, columns, 2, rows)

    def _by_line(self, key: str, title: str, remark: str, subject: str) -> Table:
        rows: list[tuple[str, ...]] = [
            (format_time(time), str(calls), short_source(source), name)
            for name, _, source, calls, time, *_ in self._rows(key)
        ]
        return Table(key, title, remark, ("Time", "Calls", "Line", subject), 2, rows)

    def _aten_ops(self) -> Table:
        ways = {"aten": "as a node", "eager fallback": "eagerly"}
        rows: list[tuple[str, ...]] = [
            (format_time(time), str(calls), short_source(source), name, ways[kind], reason)
            for name, kind, source, calls, time, *_, reason in self._rows("aten")
        ]
        remark = "They fuse with nothing. One that runs eagerly also waits for its inputs."
        columns = ("Time", "Calls", "Line", "Op", "Ran", "Because")
        return Table("aten", "Ops on PyTorch's own kernels", remark, columns, 2, rows)

    def _kernels(self) -> Table:
        peak_flops, peak_bytes = self.report["peaks"]
        total = sum(row[4] for row in self._rows("kernels"))
        rows: list[tuple[str, ...]] = []
        for name, scope, source, calls, time, flops, moved in self._rows("kernels"):
            seconds = max(time, 1) / 1e9
            rows.append(
                (
                    format_time(time),
                    f"{time / max(total, 1):.1%}",
                    str(calls),
                    *_rate(flops / seconds, peak_flops),
                    *_rate(moved / seconds, peak_bytes),
                    short_source(source),
                    scope.removesuffix("/"),
                    name,
                )
            )
        remark = "Winograd's convolutions, and data that stays in a cache, can pass the peaks."
        numbers = ("Time", "Share", "Calls", "GFLOP/s", "of peak", "GB/s", "of peak")
        columns = (*numbers, "Line", "Scope", "Kernel")
        return Table("kernels", "Kernels", remark, columns, len(numbers), rows)


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _rate(rate: float, peak: float) -> tuple[str, str]:
    return (f"{rate / 1e9:.1f}", f"{rate / peak:.0%}") if rate else ("", "")
