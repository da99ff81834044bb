"""Times the training of each script in tests/scripts, with `python` and with `markstep run`.

It prints the ratio of the two times and what ran where, and fails if a ratio is above 1.1. A script
that seems to be is timed again, in turns, and each side then counts with its least time.
"""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "scripts"))

from script_runs import SCRIPTS, run

GREATEST_RATIO = 1.1
MOST_TURNS = 3


def measure(script):
    """Returns the seconds of plain PyTorch, those of markstep, and markstep's summary."""
    plain = ours = float("inf")
    for _ in range(MOST_TURNS):
        outcomes = [run(script, with_markstep) for with_markstep in (False, True)]
        for outcome in outcomes:
            if outcome.metric is None:
                raise ChildProcessError(outcome.errors[-1000:])
        plain, ours = min(plain, outcomes[0].seconds), min(ours, outcomes[1].seconds)
        if ours <= GREATEST_RATIO * plain:
            break
    return plain, ours, outcomes[1].summary


def main():
    scripts = {script.stem: script for script in SCRIPTS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(scripts)}")
    names = parser.parse_args().names or list(scripts)
    if unknown := [name for name in names if name not in scripts]:
        parser.error(f"there is no script {unknown[0]}")

    print(f"{'script':26}   plain  markstep  ratio  what ran where")
    misses = []
    for name in names:
        try:
            plain, ours, summary = measure(scripts[name])
        except ChildProcessError as error:
            print(f"{name:26} failed:\n{error}", flush=True)
            misses.append(name)
            continue
        print(f"{name:26} {plain:5.2f} s {ours:7.2f} s {ours / plain:6.2f}  {summary}", flush=True)
        if ours > GREATEST_RATIO * plain:
            misses.append(name)
    if misses:
        sys.exit(f"Failed, or took over {GREATEST_RATIO} times as long: {', '.join(misses)}")


if __name__ == "__main__":
    main()
