"""Inference with a deployed model: input parsing, prediction intervals and the applicability domain."""
