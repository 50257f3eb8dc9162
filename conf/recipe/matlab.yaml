# @package _global_
# The defaults of MATLAB's fitnet with trainlm.
model:
  hidden: [10]
  activation: tanh
  scaling: range
  clip: null
train:
  start: nguyen_widrow
  precision: float64
  error_units: original
  class_decay: 0
  mu: 0.001
  mu_down: 0.1
  mu_up: 10
