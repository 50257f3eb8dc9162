# @package _global_
# A blend of linear models, Gaussian processes, networks and trees, chosen and weighted inside each fold.
# Each fit takes seconds, so use it with schemes=[kfold]. The values here are those of its members.
model:
  hidden: [12, 6]
  activation: elu
  members: 6
train:
  method: blend
  bayes: inputs
  decay: 0.5
  caution: 2.5
  start: wide
  patience: 0
  epochs: 50
forest:
  trees: 100
  inputs: 1.0
  random_cuts: true
pca:
  components: 15
