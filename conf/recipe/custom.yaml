# @package _global_
# Your own torch.nn.Module, from one file in modules/. It is built with `inputs`, `outputs` and the other keys here.
model:
  module:
    _target_: modules.residual.Residual
    width: 16
train:
  method: adam
  epochs: 500
  patience: 30
