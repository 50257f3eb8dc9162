# @package _global_
# Gradient-boosted trees. See the block boost of ../config.yaml.
train:
  method: boost
