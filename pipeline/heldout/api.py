"""The Python API: the pipeline on a DataFrame. Only `Evaluation.save` writes files."""

import html
import sys
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from .config.compose import add_default_schemes, load_default_settings
from .config.keys import flatten_keys
from .config.resolved import find_unused_keys
from .core.settings import FRAME_PATH, DataConfig
from .data.build import build_dataset
from .data.readers.formats import Format, validate_format_settings
from .data.readers.frames import convert_frame_to_table
from .deployment.build_model import assemble_model
from .evaluation.cost_estimate import build_plan
from .evaluation.cross_validation import run_study
from .evaluation.runners import open_runner
from .evaluation.scores import Scores, score_study
from .evaluation.study import Study
from .report import summary
from .report.advice import build_advice
from .report.choices import describe_choices
from .report.files import build_report_files, write_scheme_result
from .report.tables import build_prediction_columns
from .resampling.holdout import mark_holdout_rows
from .runtime.errors import UserError, format_list
from .runtime.inference.model import ServingModel
from .runtime.records import ExclusionReason
from .runtime.serialization import write_atomic
from .workflows.progress import show_progress


class Evaluation:
    """The result of `evaluate`. `print` gives a summary, and a notebook displays the report.

    Attributes
    ----------
    scores : dict
        The contents of metrics.json: the metrics by scheme name.
    predictions : dict of str to pandas.DataFrame
        The held-out predictions by scheme name.
    report : str
        The report as HTML.

    Examples
    --------
    >>> import numpy as np, pandas as pd
    >>> x, noise = np.random.default_rng(0).normal(size=(2, 50))
    >>> frame = pd.DataFrame({"x": x, "y": 2 * x + 0.1 * noise})
    >>> evaluation = evaluate(frame, "y", recipe="linear", schemes=["kfold"])
    >>> print(evaluation.scores["kfold"]["rmse"] < 0.5)
    True
    >>> len(evaluation.predict(frame.head(3)))
    3
    """

    def __init__(self, study: Study) -> None:
        self.study = study
        self.scores: dict[str, Scores] = score_study(study)

    @cached_property
    def predictions(self) -> dict[str, pd.DataFrame]:
        """The held-out predictions by scheme name. The column `row` numbers the frame's rows from 1."""
        study = self.study
        return {
            scheme: pd.DataFrame(build_prediction_columns(study.data, result))
            for scheme, result in study.results.items()
        }

    @property
    def report(self) -> str:
        """The report as one self-contained HTML page."""
        return self._report_files["report.html"]

    def predict(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Predict new rows with the final model.

        Parameters
        ----------
        frame : pandas.DataFrame
            Rows with the model's input columns.

        Returns
        -------
        pandas.DataFrame
            The predictions, their intervals or class probabilities, and the flag `outside_range`, indexed like `frame`.
        """
        return self._model.predict_frame(frame)

    def save(self, folder: str | Path) -> None:
        """Write the report, its figures, the metrics and the predictions.

        Parameters
        ----------
        folder : str or pathlib.Path
            The output directory. It is created if absent.
        """
        for name, content in self._report_files.items():
            write_atomic(Path(folder) / name, content)
        for scheme, result in self.study.results.items():
            write_scheme_result(self.study.data, result, Path(folder) / "schemes" / scheme)

    @cached_property
    def _model(self) -> ServingModel:
        return assemble_model(self.study)

    @cached_property
    def _report_files(self) -> dict[str, str]:
        return build_report_files(self.study, self.scores)

    def __repr__(self) -> str:
        study, metadata = self.study, self.study.data.metadata
        omitted = [
            f"{column.name} ({column.kind})"
            for column in metadata.columns
            if column.exclusion_reason == ExclusionReason.GUESSED
        ]
        notes = [f"Left out: {format_list(omitted)}.", *metadata.notes] if omitted else metadata.notes
        details = [*describe_choices(study, self.scores), *summary.collect_warnings(study, self.scores), *notes]
        return "\n".join(
            [*summary.describe_findings(study, self.scores), *details, build_advice(study, self.scores).text]
        )

    def _repr_html_(self) -> str:
        return f'<iframe sandbox srcdoc="{html.escape(self.report)}" style="width:100%;height:45em;border:0"></iframe>'


def evaluate(
    frame: pd.DataFrame,
    target: str | Sequence[str],
    *,
    test: pd.DataFrame | None = None,
    estimator: Any = None,
    settings: Mapping[str, Any] | None = None,
    **options: Any,
) -> Evaluation:
    """Estimate how well a configuration predicts `target` from the other columns, and train its final model.

    Parameters
    ----------
    frame : pandas.DataFrame
        The data, with one row per sample.
    target : str or sequence of str
        The column or columns to predict.
    test : pandas.DataFrame, optional
        Independent test rows for the holdout scheme.
    estimator : scikit-learn estimator or pipeline, optional
        A model to evaluate instead of a recipe.
    settings : mapping, optional
        Any settings by dotted key, such as ``{"train.patience": 10}``.
    **options
        Top-level and `data` settings by name, such as ``recipe="bayes"`` or ``ignore=["year"]``. Any other section
        takes a dictionary, such as ``model={"hidden": [5]}``.

    Returns
    -------
    Evaluation
        The scores, the held-out predictions, the report and the final model.

    Raises
    ------
    UserError
        If the data or a setting is invalid.

    Examples
    --------
    >>> import numpy as np, pandas as pd
    >>> x, noise = np.random.default_rng(0).normal(size=(2, 50))
    >>> frame = pd.DataFrame({"x": x, "y": 2 * x + 0.1 * noise})
    >>> evaluation = evaluate(frame, "y", recipe="linear", schemes=["kfold"])
    >>> list(evaluation.predictions)
    ['kfold']
    """
    if not isinstance(frame, pd.DataFrame):
        raise UserError(f"evaluate takes a pandas DataFrame, not {type(frame).__name__}. For arrays, see Regressor.")
    dotted_options = {f"data.{key}" if key in DataConfig.model_fields else key: value for key, value in options.items()}
    overrides = flatten_keys({**(settings or {}), **dotted_options}) | {"data.path": FRAME_PATH, "data.target": target}
    if estimator is not None:
        if overrides.setdefault("recipe", "estimator") != "estimator":
            raise UserError(f"Give an estimator or recipe={overrides['recipe']!r}, not both.")
        overrides["model.estimator"] = estimator
    config = load_default_settings(add_default_schemes(overrides, test is not None))
    if test is not None and config.holdout.key not in config.schemes:
        raise UserError("`test` is given but not used. Add 'holdout' to schemes.")
    if config.holdout.has_test_data:
        raise UserError("evaluate reads no files. Instead of naming the test rows in holdout, pass them as `test`.")
    validate_format_settings(config.data, [Format.FRAME])
    test_table = None if test is None else convert_frame_to_table(test, "the test frame", config.data)
    data = mark_holdout_rows(
        build_dataset(convert_frame_to_table(frame, "the frame", config.data), config.data, test_table), config
    )
    if unused_keys := find_unused_keys(config, [data.schema.task], overrides):
        print(f"This set-up does not use {format_list(unused_keys)}.", file=sys.stderr)
    for advice in filter(None, (step.warning for step in build_plan(data, config))):
        print(advice, file=sys.stderr)
    with show_progress() as on_progress, open_runner(config, on_progress) as runner:
        return Evaluation(run_study(data, config, runner))
