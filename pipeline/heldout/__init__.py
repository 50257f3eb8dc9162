"""Cross-validated error estimates, comparisons and model promotion for small neural networks on small tables."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from .runtime.errors import UserError

if TYPE_CHECKING:
    from .api import Evaluation, evaluate
    from .estimators import Classifier, Regressor

# Otherwise MKL's rounding depends on a matrix's memory alignment. It reads this once, as torch starts up.
os.environ.setdefault("MKL_CBWR", "AUTO,STRICT")

__all__ = ["Classifier", "Evaluation", "Regressor", "UserError", "evaluate"]

_LAZY_MODULES = {"evaluate": ".api", "Evaluation": ".api", "Regressor": ".estimators", "Classifier": ".estimators"}


def __getattr__(name: str) -> Any:
    # Import lazily, because pandas and scikit-learn are slow to import and most commands need neither.
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY_MODULES[name], __name__), name)
