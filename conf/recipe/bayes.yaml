# @package _global_
# Bayesian regularisation, as in MATLAB's trainbr. train.bayes=inputs gives each input a strength of its own.
train:
  bayes: shared
  decay: 0.1
  patience: 0
  epochs: 100
  precision: float64
