"""scikit-learn estimators whose `fit` is the pipeline's final step."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from .config.compose import load_default_settings
from .data.positive_class import assign_positive_class
from .evaluation.cross_validation import train_final
from .evaluation.runners import open_runner
from .runtime.errors import UserError
from .runtime.models.predict import predict
from .runtime.records import Array, Column, Dataset, Schema

_VALIDATION_OPTIONS = {"dtype": np.float64, "ensure_all_finite": "allow-nan"}


class _Estimator(BaseEstimator):
    def __init__(self, recipe: str = "mlp", seed: int = 0, settings: dict[str, Any] | None = None) -> None:
        self.recipe = recipe
        self.seed = seed
        self.settings = settings

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _fit(self, inputs: Array, targets: Array, target_columns: tuple[Column, ...]) -> Self:
        settings = load_default_settings({**(self.settings or {}), "recipe": self.recipe, "seed": self.seed})
        if settings.data.model_copy(update={"positive": None}) != load_default_settings({"recipe": self.recipe}).data:
            raise UserError(
                "An estimator takes numeric columns as they are. For data.* settings, use heldout.evaluate."
            )
        indices = np.arange(len(inputs))
        names = getattr(self, "feature_names_in_", [f"x{index}" for index in range(inputs.shape[1])])
        schema = Schema(tuple(map(Column, names)), target_columns)
        data = Dataset(schema, inputs, targets.astype(float), indices + 1, indices, np.zeros(len(indices), bool))
        data = assign_positive_class(data, settings.data.positive)
        with open_runner(settings) as runner:
            final = train_final(data, settings, runner)
        if final.fit_result.diverged_count:
            raise UserError("Training diverged. Lower train.learning_rate, or look for extreme values in the data.")
        self.model_, self.threshold_ = final.model, final.threshold
        return self

    def _predict_outputs(self, X: Any) -> Array:
        check_is_fitted(self)
        return predict(self.model_, validate_data(self, X, reset=False, **_VALIDATION_OPTIONS))[0]


class Regressor(RegressorMixin, _Estimator):
    """A scikit-learn regressor that trains a recipe on all the rows passed to `fit`.

    Parameters
    ----------
    recipe : str, default "mlp"
        The name of a recipe, such as "linear" or "bayes".
    seed : int, default 0
        The root seed of training.
    settings : dict, optional
        Other settings by dotted key, such as ``{"model.hidden": [5]}``. The only valid `data` key is `data.positive`.

    Examples
    --------
    >>> X = np.arange(20.0).reshape(-1, 1)
    >>> regressor = Regressor(recipe="linear").fit(X, 2 * X[:, 0] + 1)
    >>> regressor.predict([[9.5]]).round().tolist()
    [20.0]
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Train the final model.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Numeric inputs, with NaN for missing values.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Numeric targets.

        Returns
        -------
        Regressor
            This estimator, fitted.
        """
        X, y = validate_data(self, X, y, multi_output=True, y_numeric=True, ensure_min_samples=2, **_VALIDATION_OPTIONS)
        self.target_shape_, targets = y.shape[1:], y.reshape(len(y), -1)
        return self._fit(X, targets, tuple(Column(f"y{index}") for index in range(targets.shape[1])))

    def predict(self, X: Any) -> Array:
        """Return the predictions for `X`, of shape (n_samples,) or (n_samples, n_targets) like the `y` of `fit`."""
        outputs = self._predict_outputs(X)
        return outputs.reshape(len(outputs), *self.target_shape_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class Classifier(ClassifierMixin, _Estimator):
    """A scikit-learn classifier for two or more classes that trains a recipe on all the rows passed to `fit`.

    Parameters
    ----------
    recipe : str, default "mlp"
        The name of a recipe, such as "linear" or "bayes".
    seed : int, default 0
        The root seed of training.
    settings : dict, optional
        Other settings by dotted key, such as ``{"model.hidden": [5]}``. The only valid `data` key is `data.positive`.

    Attributes
    ----------
    classes_ : numpy.ndarray of shape (n_classes,)
        The sorted class labels.

    Examples
    --------
    >>> X = np.arange(20.0).reshape(-1, 1)
    >>> classifier = Classifier(recipe="linear").fit(X, ["low"] * 10 + ["high"] * 10)
    >>> classifier.predict([[2.0], [17.0]]).tolist()
    ['low', 'high']
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Train the final model.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Numeric inputs, with NaN for missing values.
        y : array-like of shape (n_samples,)
            Class labels.

        Returns
        -------
        Classifier
            This estimator, fitted.
        """
        X, y = validate_data(self, X, y, ensure_min_samples=2, **_VALIDATION_OPTIONS)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise UserError("The target has only one class, so there is nothing to predict.")
        return self._fit(X, codes[:, None], (Column("y", tuple(map(str, self.classes_))),))

    def predict_proba(self, X: Any) -> Array:
        """Return the probabilities for `X`, of shape (n_samples, n_classes), in the order of `classes_`."""
        return self._predict_outputs(X)

    def predict(self, X: Any) -> Array:
        """Return the class labels for `X`, of shape (n_samples,). For two classes, the `threshold` settings apply."""
        probabilities = self._predict_outputs(X)
        return self.classes_[self.model_.schema.predict_classes(probabilities, self.threshold_)]
