"""The three task types, each with its metrics and baseline names."""

from dataclasses import dataclass, replace

ERROR_LABELS = {"rmse": "RMSE", "log_loss": "log loss"}


@dataclass(frozen=True)
class Task:
    name: str
    loss: str  # the metric that ranks runs by default
    reported_metrics: tuple[str, ...]  # the columns of the score table; the first is the primary metric
    secondary_metric: str  # shown beside the ranking metric in MLflow's table
    naive_name: str  # display name of the baseline that uses no inputs
    linear_name: str

    @property
    def error_metric(self) -> str:
        """The metric that displays the loss: a key of ERROR_LABELS."""
        return "rmse" if self.loss == "mse" else self.loss


REGRESSION = Task("regression", "mse", ("rmse", "mse", "mae", "r2", "bias"), "r2", "the mean", "a linear model")
FORECASTING = replace(REGRESSION, name="forecasting", naive_name="the last known value")
CLASSIFICATION = Task(
    "classification",
    "log_loss",
    ("accuracy", "balanced_accuracy", "log_loss", "auc", "brier"),
    "accuracy",
    "the majority class",
    "logistic regression",
)
TASKS = (REGRESSION, CLASSIFICATION, FORECASTING)
