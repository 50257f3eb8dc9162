# @package _global_
# Ridge regression, or for classes penalised logistic regression, with the penalty chosen inside each fold.
train:
  method: ridge
