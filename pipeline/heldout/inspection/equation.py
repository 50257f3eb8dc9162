"""A linear model's coefficients in the original units."""

import numpy as np

from ..runtime.models.networks import StackedNetworks
from ..runtime.models.single import FoldModelList
from ..runtime.records import FoldModels


def build_equation_table(model: FoldModels) -> list[list[str]]:
    """Return a header, then each term's coefficient for each output. Empty unless `model` is linear in its inputs."""
    model = model.models[0] if isinstance(model, FoldModelList) else model
    if not isinstance(model, StackedNetworks) or model.architecture.hidden or model.architecture.module:
        return []
    schema = model.schema
    if model.input_low is not None or (schema.classes and model.weights.shape[1] > 1):
        return []
    weights = model.weights[0].astype(float).mean(axis=0).reshape(schema.output_count, -1)
    slopes = weights[:, :-1] * model.input_inverse_scale[0] * model.target_scale[0, :, None]
    intercept = weights[:, -1] * model.target_scale[0] + model.target_centre[0] - slopes @ model.input_centre[0]
    terms = [
        f"1 if {column.label} is {level}" if column.levels else _format_term(column.label, column.log)
        for column in schema.inputs
        for level in column.levels or [""]
    ]
    outputs = [_format_term(target.name, target.log) for target in schema.targets]
    table = np.column_stack([intercept, slopes])
    if schema.classes:
        reference = 0 if schema.positive_class is None else 1 - schema.positive_class
        outputs = [f"log odds of {name} against {schema.classes[reference]}" for name in schema.classes]
        outputs, table = np.delete(outputs, reference).tolist(), np.delete(table - table[reference], reference, axis=0)
    for output, target in enumerate(schema.targets if schema.horizon is not None else ()):
        # The model predicts the change from the latest lag, so add 1 to that lag's coefficient.
        if latest := [column for column in schema.inputs if column.name == target.name][:1]:
            table[output, 1 + terms.index(_format_term(latest[0].label, target.log))] += 1
    rows = [[term, *(f"{value:.9g}" for value in row)] for term, row in zip(["constant", *terms], table.T, strict=True)]
    return [["term", *outputs], *rows]


def _format_term(name: str, is_log: bool) -> str:
    return f"ln({name})" if is_log else name
