"""What the profiler's tests share: reading a capture's files, and finding a marked line."""

import contextlib
import gzip
import json
from pathlib import Path

import torch_xla.debug.profiler as xp
from markstep._profiler import messages

AWKWARD_NAME = "a \"quoted\" 'name' </script><script>window.ran = 1</script> größe 模型"


def line_of(file, mark):
    """`file:line` of the one line that ends with the comment `mark`."""
    lines = Path(file).read_text(encoding="utf-8").splitlines()
    (number,) = (i for i, line in enumerate(lines, 1) if line.endswith(f"  # {mark}"))
    return f"{file}:{number}"


def only_file(logdir, ending):
    (file,) = Path(logdir).glob(f"plugins/profile/*/*.{ending}")
    return file


def read_trace(logdir):
    return json.loads(gzip.decompress(only_file(logdir, "trace.json.gz").read_bytes()))


def read_events(logdir):
    events = read_trace(logdir)["traceEvents"]
    return [each | each["args"] for each in events if each["ph"] == "X"]


def read_xspace(logdir):
    return messages.XSpace.FromString(only_file(logdir, "xplane.pb").read_bytes())


@contextlib.contextmanager
def capturing(logdir):
    """Gives a list, which holds the events once the context has ended."""
    events = []
    xp.start_trace(logdir)
    try:
        yield events
    finally:
        xp.stop_trace()
    events += read_events(logdir)


def of_kind(events, kind):
    return [event for event in events if event["kind"] == kind]
