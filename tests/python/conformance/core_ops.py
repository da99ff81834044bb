"""Checks that an operator is lowered, exports to StableHLO, and gives eager's results.

As a program, it reports on Core ATen operators, and on any other entries of `op_db`:

    python tests/python/conformance/core_ops.py [--pjrt] [--export] gather sum nn.functional.mish
"""

import argparse
import collections
import os
import sys
import warnings
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

import torch
from core_calls import CORE_OPS, arguments_on, calls_of
from samples import name_of, spread, tensors_in
from stages import FORWARD, References, assert_alike
from test_op_db import OPS, check, forms_of
from torch.utils._pytree import tree_map

import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.debug.metrics as met

UNINITIALISED = {"empty.memory_format", "empty_strided", "resize_"}


def shape_depends_on_values(name, call):
    """A program has to wait for such a result, so it is never lowered."""
    is_masked = name == "index.Tensor" and any(
        index.dtype in (torch.bool, torch.uint8) for index in tensors_in(call.positional[1])
    )
    return name == "nonzero" or is_masked


def without_choice_among_ties(name, call, results):
    """An unstable sort may take equal elements in any order, so compare what its indices pick."""
    if name not in ("sort", "topk"):
        return results
    (values, indices), inputs = results
    given = call.positional[1 if name == "sort" else 2 :]
    axis, indices = given[0] if given else -1, indices.cpu()
    are_distinct = indices.dim() == 0 or bool(indices.sort(axis).values.diff(dim=axis).all())
    return values, call.positional[0].gather(axis, indices), indices.stride(), are_distinct, inputs


def describe(call):
    def brief(value):
        return f"{value.dtype}{list(value.shape)}" if torch.is_tensor(value) else value

    return str(tree_map(brief, (call.positional, call.keywords))).replace("torch.", "")


def problems_of(name, calls, exports=False):
    """Yields each call that goes wrong, and how. All run as one program, which compiles once."""
    op = CORE_OPS[name]

    def run(call, device, change=lambda value: value):
        positional, keywords = tree_map(change, arguments_on(device, op, call))
        with torch.no_grad():
            yield FORWARD, (op(*positional, **keywords), tensors_in(positional))

    recorded = []
    for call in calls:
        met.clear_counters()
        try:
            [(_, got)] = run(call, "xla")
            recorded.append((call, got))
            if not shape_depends_on_values(name, call):
                assert not met.executed_fallback_ops(), f"fell back: {met.executed_fallback_ops()}"
                if exports and tensors_in(got[0]):
                    assert "func.func" in xm.get_stablehlo(tensors_in(got[0]))
        except Exception as error:
            yield call, error
    torch_xla.sync(wait=True)
    has_values = name not in UNINITIALISED and torch.Tag.nondeterministic_seeded not in op.tags
    # A gradient's terms may cancel, so it is also judged against float64.
    stage = "backward" if "backward" in name else FORWARD
    for call, got in recorded:
        [(_, want)] = run(call, "cpu")
        references = References(lambda device, change, call=call: run(call, device, change))
        try:
            both = (without_choice_among_ties(name, call, each) for each in (got, want))
            assert_alike(*both, True, references.judge(0, stage) if has_values else None)
        except Exception as error:
            yield call, error


def _core_problems(name, options):
    calls = calls_of(name, options.samples, max(options.samples // 4, 1))
    for call, error in problems_of(name, calls, options.export):
        yield call.dtype, describe(call), error


def _entry_problems(entry, options):
    """With gradients, and with the `out=` and in-place forms."""
    plain, other_forms = forms_of(entry)
    for dtype in sorted(entry.supported_dtypes("cpu"), key=str):
        learns = entry.supports_autograd and dtype in entry.supported_backward_dtypes("cpu")
        count = options.samples if dtype == torch.float32 else max(options.samples // 8, 1)
        for sample in spread(entry.sample_inputs("xla", dtype, requires_grad=learns), count):
            detached = sample.transform(lambda x: x.detach() if torch.is_tensor(x) else x)
            met.clear_counters()
            try:
                check(entry, plain, sample, int(learns), may_raise=True)
                assert not met.executed_fallback_ops(), f"fell back: {met.executed_fallback_ops()}"
                for form in other_forms:
                    check(entry, form, detached, may_raise=True)
            except Exception as error:
                yield dtype, sample.summary(), error


def _report(name, problems):
    by_message = collections.defaultdict(list)
    try:
        for dtype, call, error in problems:
            by_message[str(error).partition("\n")[0][:160]].append((dtype, call, error))
    except Exception as error:
        by_message["the step failed"].append((None, "", error))
    print(name, "FAILS" if by_message else "passes", flush=True)
    for found in list(by_message.values())[:4]:
        dtypes = sorted({str(dtype).removeprefix("torch.") for dtype, _, _ in found})
        _, call, error = found[0]
        print(f"  {len(found)} in {' '.join(dtypes)}, such as {call[:300]}")
        print(f"    {type(error).__name__}: {' '.join(str(error).split())[:300]}")
    return bool(by_message)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="by default, every core operator")
    parser.add_argument("--pjrt", action="store_true", help="run on a PJRT plugin")
    parser.add_argument("--export", action="store_true", help="also write StableHLO for core ops")
    parser.add_argument("--entries", action="store_true", help="take core ops as op_db entries too")
    parser.add_argument("--samples", type=int, default=16, help="in float32; fewer in other dtypes")
    options = parser.parse_args()
    os.environ["MARKSTEP_VERIFY"] = "1"
    if options.pjrt:
        os.environ["MARKSTEP_BACKEND"] = "pjrt"
    warnings.simplefilter("ignore")
    failures = 0
    for wanted in options.names or CORE_OPS:
        core = [name for name in CORE_OPS if wanted in (name, options.names and name.split(".")[0])]
        entries = [entry for entry in OPS if wanted in (entry.name, name_of(entry))]
        if not core and not entries:
            parser.error(f"{wanted} is neither a core operator nor an entry of op_db")
        for name in core:
            failures += _report(name, _core_problems(name, options))
        for entry in entries if options.entries or not core else ():
            failures += _report(f"op_db {name_of(entry)}", _entry_problems(entry, options))
    sys.exit(failures != 0)


if __name__ == "__main__":
    main()
