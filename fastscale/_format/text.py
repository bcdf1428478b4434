"""Parsing JSON from an unknown source, without building more than any valid file holds."""

from __future__ import annotations

import json
import re
from typing import Any

#: The most levels of nesting; the most brackets and keys; and the digits of the largest float.
DEEPEST, MOST_MARKS, _MOST_DIGITS = 10, 100_000, 310
#: Skips values, and strings whatever they hold, up to the next bracket or colon.
_NEXT_MARK = re.compile(r'(?:[^"\[\]{}:]++|"(?:[^"\\]++|\\.)*+")*+([\[\]{}:])')


def parse(content: bytes | bytearray | str) -> Any:
    try:
        if not isinstance(content, str):
            content = content.decode(json.detect_encoding(content), "surrogatepass")
        _check_structure(content)
        return json.loads(content, object_pairs_hook=_without_repeats, parse_int=_integer)
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"it is truncated, or is not valid JSON ({error}).") from None


def _check_structure(text: str) -> None:
    """Refuse, before the parser builds them, more containers than any valid file has."""
    position = depth = 0
    for _ in range(MOST_MARKS):
        if not (found := _NEXT_MARK.match(text, position)):
            return
        position, depth = found.end(), depth + (found[1] in "[{") - (found[1] in "]}")
        if depth > DEEPEST:
            raise ValueError(f"it is nested too deeply: the nesting limit is {DEEPEST} levels.")
    raise ValueError(f"it has too many parts: the limit is {MOST_MARKS:,} brackets and keys.")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        raise ValueError("it is inconsistent: an object repeats a key.")
    return members


def _integer(text: str) -> float:
    if len(text) > _MOST_DIGITS:
        raise ValueError("it is inconsistent: an integer is larger than any float.")
    return -0.0 if text == "-0" else int(text)  # Some formatters write -0.0 so.
