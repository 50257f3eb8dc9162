# @package _global_
# Partial least squares on centred inputs, for numbers or classes.
# Use model.scaling=standard where the inputs have different units.
model:
  components: null # each fold chooses the number
  scaling: centre
train:
  method: pls
