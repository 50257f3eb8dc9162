# @package _global_
# The most accurate set-up that needs no tuning: an ensemble of two-layer networks, each with Bayesian
# regularisation and a strength for every input. It is slow, so use it with schemes=[kfold].
model:
  hidden: [20, 12]
  activation: elu
  members: 12
train:
  bayes: inputs
  decay: 0.5
  caution: 2.5
  start: wide
  patience: 0
  epochs: 100
  tolerance: 0.05
