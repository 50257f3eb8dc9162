# @package _global_
# A Gaussian process with a length scale for each input, for up to 5,000 rows. See the block gp of ../config.yaml.
train:
  method: gp
