"""Calls somebody's attention function for the command, whose side is host/foreign/python.c.

The command carries these files and runs them in the user's Python, which may lack attnkit.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

Record = dict[str, Any]
Function = Callable[..., Any]

# In the order of the enums in host/foreign/kernel.h.
GIVEN, DECLINED, NEVER, BROKEN_PROMISE, ERROR = range(5)
NO_GUARD, SHORT_V, NARROW_K, FEWER_SEQUENCES, THREE_AXES = range(5)
THE_KERNEL, MATERIALISED, SDPA = range(3)


class Verdict(Exception):
    """Ends a request with an answer and its reason."""
