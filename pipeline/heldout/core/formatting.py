"""Formatting numbers, durations and setting values for display."""

import json
import re
from typing import Any

import numpy as np


def format_number(value: float, digits: int = 3) -> str:
    """Format `value` to `digits` significant digits, with an exponent only if it is very large or small."""
    if value == 0 or not 1e-4 <= abs(value) < 1e7:
        return f"{value + 0.0:.{digits}g}"  # adding 0.0 converts -0.0 to 0.0
    return f"{value:,.{max(0, digits - 1 - int(np.floor(np.log10(abs(value)))))}f}"


def format_duration(seconds: float) -> str:
    for unit, unit_seconds in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * unit_seconds:
            return f"{seconds / unit_seconds:,.0f} {unit}"
    return f"{max(seconds, 1):.0f} s"


def format_argument(value: Any) -> str:
    """Format `value` as the right-hand side of a KEY=VALUE override."""
    if isinstance(value, list | tuple):
        items = [format_argument(item) for item in value]
        is_plain = all(re.fullmatch(r"[\w.*-]+", item) for item in value if isinstance(item, str))
        return f"[{','.join(items)}]" if is_plain else json.dumps(list(value), ensure_ascii=False)
    return value if isinstance(value, str) else json.dumps(value)
