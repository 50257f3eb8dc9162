# @package _global_
# One hidden layer, trained by Levenberg-Marquardt with early stopping: the model and train blocks of
# ../config.yaml as they stand. Values set here change this recipe alone.
model: {}
train: {}
