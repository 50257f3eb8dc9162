"""Evaluating a learner on folds: cross-validation, the final fit, scores, rankings and cost estimates."""
