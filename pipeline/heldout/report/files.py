"""A study's result files, which are the same under outputs/ and in a run's MLflow artifacts."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

from ..evaluation.study import RESULT_FILE, Study
from ..runtime import serialization
from ..runtime.records import Dataset, SchemeResult
from .tables import build_prediction_columns, build_row_columns, to_csv

if TYPE_CHECKING:  # the module imports SciPy, which the training stages do not need
    from ..evaluation.scores import Scores

REPORT_FILES = ("metrics.json", "report.html", "predicted.csv", "figures/*.svg")


def write_scheme_result(data: Dataset, result: SchemeResult, directory: Path) -> None:
    serialization.save_record(result, directory / RESULT_FILE)
    serialization.write_atomic(directory / "predictions.csv", to_csv(build_prediction_columns(data, result)))
    if result.blocked:
        serialization.write_atomic(directory / "neighbours.csv", to_csv(build_prediction_columns(data, result.blocked)))


def build_report_files(study: Study, scores: dict[str, "Scores"], show_inputs: bool = True) -> dict[str, str]:
    """Return each file's content by relative path. Without `show_inputs`, omit the parts that show input values."""
    from .page import build_report  # matplotlib is slow to import, and most stages draw nothing

    report = build_report(study, scores, show_inputs)
    return {
        "metrics.json": json.dumps(scores, indent=2, allow_nan=False) + "\n",
        "report.html": report.html,
        "predicted.csv": to_csv(build_row_columns(study.data, study.row_result)).decode(),
        **{f"figures/{name}": svg for name, svg in report.figures.items()},
    }
