# @package _global_
# Any scikit-learn estimator, or a function in modules/ that returns one. The other keys beside _target_ are its
# arguments, and may have a _target_ themselves. It gets the inputs imputed and encoded, but not scaled.
model:
  estimator:
    _target_: sklearn.ensemble.ExtraTreesRegressor
train:
  method: estimator
