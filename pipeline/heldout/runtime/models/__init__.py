"""Fitted models and their inference code, shared by evaluation and serving."""

from .. import transforms
from . import estimator, gp, networks, per_target, single, tabular, trees, wrapped

# Importing these registers the tags of the classes that a stored model can contain.
__all__ = ["estimator", "gp", "networks", "per_target", "single", "tabular", "transforms", "trees", "wrapped"]
