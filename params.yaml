# This experiment's choices. They override conf/; null means "as in conf/".
# Any setting of conf/config.yaml can be added. `dvc exp run -S` needs a + before one that is not listed here.
data:
  path: data/auto-mpg.csv
  target: null
  features: null
  ignore: null
  task: null
  group: null
  time: null
  log: null
recipe: null
preprocess: null
model:
  hidden: null
  activation: null
  members: null
  components: null
train:
  refit: null
schemes: [loocv, repeated]
repeated:
  runs: null
kfold:
  folds: null
  repeats: null
seed: null
split_seed: null
compute:
  workers: null
tracking:
  uri: null
  experiment: null
