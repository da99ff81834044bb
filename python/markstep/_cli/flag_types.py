"""Parsers for the values of command-line flags."""

import math
from argparse import ArgumentTypeError
from collections.abc import Callable
from typing import TypeVar

_Number = TypeVar("_Number", int, float)


def positive_int(text: str) -> int:
    return _parse(text, int, lambda value: 0 < value < 2**31, "a positive whole number")


def positive_float(text: str) -> float:
    return _parse(text, float, lambda value: 0 < value < math.inf, "a positive number")


def count(text: str) -> int:
    return _parse(text, int, lambda value: 0 <= value < 2**31, "a whole number from 0")


def non_negative_float(text: str) -> float:
    return _parse(text, float, lambda value: 0 <= value < math.inf, "a number from 0")


def fraction(text: str) -> float:
    return _parse(text, float, lambda value: 0 <= value < 1, "a number from 0 to below 1")


def seed(text: str) -> int:
    return _parse(text, int, lambda value: 0 <= value < 2**63, "a whole number from 0 to 2**63-1")


def thread_counts(text: str) -> list[int]:
    """Returns the counts in a list with commas, in rising order and each once."""
    wanted = "thread counts from 1 to 1024, separated by commas"
    return sorted({_parse(each, int, lambda n: 0 < n <= 1024, wanted) for each in text.split(",")})


def _parse(
    text: str, convert: Callable[[str], _Number], is_valid: Callable[[_Number], bool], wanted: str
) -> _Number:
    try:
        if is_valid(value := convert(text)):
            return value
    except ValueError:
        pass
    raise ArgumentTypeError(f"expected {wanted}, but got {text!r}")
