# @package _global_
# A random forest. See the block forest of ../config.yaml.
train:
  method: forest
