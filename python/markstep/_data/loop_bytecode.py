"""Reads from a frame's bytecode how it is about to use a loader or a batch."""

import dis
import functools
import itertools
from types import CodeType, FrameType

_UNPACKING = ("UNPACK_SEQUENCE", "UNPACK_EX")


def is_starting_loop(frame: FrameType) -> bool:
    """Whether a `for` statement or a comprehension is calling `iter`, and not a function."""
    return _ahead(frame.f_code, frame.f_lasti)[0].opname == "GET_ITER"


def inner_lengths(frame: FrameType) -> range | None:
    """If `frame` is assigning to `name, (a1, ..., an)`, returns the lengths that fit the brackets.

    The frame may be unpacking the value, or asking a loop's iterator for it.
    """
    return _inner_lengths(frame.f_code, frame.f_lasti)


@functools.lru_cache(maxsize=256)
def _inner_lengths(code: CodeType, offset: int) -> range | None:
    ahead = _ahead(code, offset)
    outer, *rest = ahead[1:] if ahead[0].opname == "FOR_ITER" else ahead
    if (outer.opname, outer.arg) != ("UNPACK_SEQUENCE", 2):
        return None
    # The first target may be an attribute or an item, which loads something before it stores.
    for first, second in itertools.pairwise(rest):
        if first.opname in _UNPACKING or first.opname == "STORE_FAST_STORE_FAST":
            return None
        if first.opname.startswith(("STORE_", "POP_TOP")):
            return _lengths(second) if second.opname in _UNPACKING else None
    return None


def _lengths(unpacking: dis.Instruction) -> range:
    count = unpacking.arg or 0
    if unpacking.opname == "UNPACK_SEQUENCE":
        return range(count, count + 1)
    after_star, before_star = divmod(count, 256)
    return range(before_star + after_star, 2**31)


@functools.lru_cache(maxsize=256)
def _ahead(code: CodeType, offset: int) -> list[dis.Instruction]:
    """The instruction that is running at `offset`, and those that follow it."""
    whole = [each for each in dis.get_instructions(code) if each.opname != "NOP"]
    running = sum(each.offset <= offset for each in whole) - 1
    return [each for each in whole[running:] if each.opname != "EXTENDED_ARG"]
