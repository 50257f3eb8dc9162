# @package _global_
# Least squares; for classes, logistic regression.
train:
  method: least_squares
