"""The line that each patched call logs. A worker's lines go back to its parent with its result."""

from __future__ import annotations

import collections
import logging

LOGGER = logging.getLogger("fastscale")

#: While this process works for a parent that wants them: the lines that are not yet sent.
outbox: collections.deque[str] | None = None


def is_wanted() -> bool:
    return outbox is not None or LOGGER.isEnabledFor(logging.INFO)


def log(line: str) -> None:
    if (lines := outbox) is None:
        LOGGER.info("%s", line)
    else:
        lines.append(line)


def log_call(call: str, obstacle: str | None) -> None:
    """Say that a call ran on our kernels, or what kept it from them."""
    if obstacle is None:
        log(f"{call} ran on fastscale's kernels")
    else:
        log(f"{call} fell back to scikit-learn: {' '.join(obstacle.split())}")
