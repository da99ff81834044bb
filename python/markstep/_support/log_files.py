"""The names of the files that `markstep train` writes in a log folder."""

EVENTS_PREFIX = "events.out.tfevents."
PICTURE = "curves.png"


def is_log_file(name: str) -> bool:
    return name == PICTURE or name.startswith(EVENTS_PREFIX)
