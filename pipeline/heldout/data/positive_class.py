"""Selecting the positive class of a binary target."""

from dataclasses import replace

import numpy as np

from ..runtime.errors import UserError, format_suggestion
from ..runtime.parsing.cells import read_levels
from ..runtime.records import Dataset


def assign_positive_class(data: Dataset, name: str | None) -> Dataset:
    """Make the class `name` positive, by default the minority class. A tie selects the second, such as yes or 1."""
    target = data.schema.targets[0]
    if len(target.levels) != 2:
        if name is None:
            return data
        description = f"has {len(target.levels)}" if target.levels else "is a number"
        raise UserError(f"data.positive needs two classes, and {target.name} {description}.")
    if name is None:
        positive = int(data.targets[~data.is_holdout, 0].mean() <= 0.5)
    else:
        level = read_levels(np.array([name], object), target, ())[0]
        if level not in (0, 1):
            raise UserError(
                f"data.positive is '{name}', which is no class of {target.name}. "
                f"{format_suggestion(name, target.levels)}"
            )
        positive = int(level)
    return replace(data, schema=replace(data.schema, positive_class=positive))
