# @package _global_
# For networks too large for Levenberg-Marquardt.
model:
  hidden: [64, 64]
  activation: relu
train:
  method: adam
  start: wide
  epochs: 500
  patience: 30
