# @package _global_
# The mean prediction of several networks.
model:
  members: 9
