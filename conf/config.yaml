# Every setting and its default. The recipe overrides this file, and params.yaml overrides both.
defaults:
  - _self_
  - recipe: mlp

data:
  path: data/auto-mpg.csv # DVC reads this from params.yaml, so change it there
  target: mpg # one column or a list
  features: null # the inputs: names, patterns (nm*) or ranges (nm900..nm1700); null takes every usable column
  ignore: [] # columns that are neither inputs nor row labels; their values appear in no output
  exclude: [] # rows to leave out, by name or as row17; the methods paragraph declares them
  row_names: null # the column that labels the rows and may be sent to any store; null finds one, for the project's own store only
  task: null # regression or classification; null goes by the target's type
  positive: null # of two classes, the one that is to be found; null takes the rarer
  categories: [] # columns that are categories exactly as written, even if they hold numbers
  log: [] # inputs and targets to model as logarithms
  missing: [] # further marks for a missing value: [-200] for every column, or by column as {glucose: 0}
  detection_limit: null # what a cell such as <0.05 stands for: half, limit, zero or missing; null asks
  group: null # columns whose rows stay together, or with data.time are one series; null finds them, [] has none
  group_duplicates: true # keep copies, replicates and groups together unasked, and leave out interpolated rows
  check_order: true # where errors follow the file's order or a date, score again with neighbours held out together
  time: null # a column that orders the rows; `row` takes the file's order
  horizon: 1 # how many time steps ahead to forecast; 0 uses the inputs of the same step
  lags: 3 # how many past values of the target are inputs
  input_lags: 3 # how many values of each other input are used
  season: null # time steps in a season, for the baseline; null finds it, 0 has none
  sheet: null # a workbook's sheet, by name or from 1; null takes the one that has the target
  header: null # the line that holds the column names, from 1; 0 for none; null finds it
  all_rows: false # true takes every line under the header for data, even if it is hidden or looks like units or a total
  skip_lines: [] # lines of the file, from 1, that are not data
  separator: null # one character, `tab` or `space`; null finds it
  decimal: null # point or comma; null finds it
  encoding: null # for text that is not UTF-8, UTF-16 or Windows-1252
  target_path: null # a second MATLAB file, in data/, that holds the target
  samples: null # `columns` if each sample is a column; null takes rows, or for MATLAB goes by the shapes

model:
  hidden: [10] # units in each hidden layer
  activation: null # tanh, logistic, relu or elu; null takes tanh, or elu for classes
  members: 1 # networks whose predictions are averaged
  components: null # PLS components; null lets each fold choose up to 20
  scaling: standard # standard (mean 0, SD 1), range (-1 to 1) or centre (inputs keep their units)
  clip: 0.5 # networks and the Gaussian process hold each input within its training range, widened by this share; null does not
  module: null # your own torch.nn.Module; see recipe/custom.yaml
  estimator: null # any scikit-learn estimator; see recipe/estimator.yaml

train:
  method: lm # lm (Levenberg-Marquardt), adam, least_squares, ridge, pls, gp, forest, boost, estimator or blend; the rest of this block is for networks
  epochs: 1000 # at most
  patience: 6 # epochs without a better validation error before stopping; 0 trains on the validation rows too
  refit: false # retrain each fold on its training and validation rows, for its best number of epochs
  start: null # first weights: small (SD 0.3 / sqrt(fan-in)), wide (1 / sqrt(fan-in)) or nguyen_widrow; null takes small, or wide for classes
  precision: float32 # or float64
  decay: 0.0 # penalty on the sum of squared weights; where `bayes` is on, its first value
  class_decay: 0.5 # the least penalty for classes, where a clean split would drive probabilities to 0 and 1
  bayes: none # let the evidence set the penalty: none, shared (one strength) or inputs (one for each input)
  caution: 2.0 # multiplies the penalty that the evidence asks for; 1 is MacKay's own, which overfits small tables
  tolerance: 0.0 # with `bayes`, stop from epoch 30 on once ten epochs change the training error by less than this share
  error_units: scaled # scaled, so that no target drowns the others, or original
  mu: 1.0 # Levenberg-Marquardt's first damping
  mu_down: 0.4 # its factor after a kept step
  mu_up: 2.5 # and after a refused one
  mu_max: 1.0e+10 # stop above this damping
  min_gradient: 1.0e-7 # stop below this gradient
  learning_rate: 0.003 # Adam's
  batch_size: 64 # Adam's

gp:
  steps: 40 # of L-BFGS on the hyperparameters, at most
  tuning_rows: 1000 # the hyperparameters are fitted on at most so many rows, and the model on all
  selective: false # true expects only a few of many inputs to matter
forest:
  trees: 300
  inputs: null # share of the inputs that each split tries; null takes half, or for classes the square root of their number
  leaf_rows: 1 # at least
  random_cuts: false # true grows extremely randomised trees
boost:
  trees: null # rounds; null takes 600, or 120 for classes
  rate: 0.05
  leaves: 8 # in a tree, at most
  leaf_rows: 3 # at least
  inputs: 0.4 # share of the inputs that each split tries
  rows: 0.8 # share of the rows that each tree sees
blend:
  allow_training_data: true # false leaves out the members that store their training inputs, which are the Gaussian processes

preprocess: [] # steps in order, fitted inside each fold: snv, msc, savgol, pca, power, power_target and impute
spectrum:
  first: null # the first column that snv, msc and savgol work on; null finds the numbered columns
  last: null
savgol:
  window: 11 # an odd number of points
  order: 2 # of the polynomial
  derivative: 1 # 0 only smooths
pca:
  components: 10
  scale: false # true standardises the inputs first, which suits inputs in different units

search: {} # settings to choose inside each fold, such as model: {hidden: [[2], [5], [20]]}
inner:
  folds: 5 # into which a fold's own rows are split, for a search, a blend or a calibration

schemes: [loocv, repeated] # also kfold, holdout, rolling and curve; DVC reads this from params.yaml, so change it there

loocv:
  validation: 0.25 # share of the other rows that decides when to stop
repeated:
  runs: 1000
  validation: 0.2 # share of all rows
  test: 0.2
kfold:
  folds: 10
  repeats: 1
  validation: 0.25
holdout:
  share: 0.2 # of the rows, set aside to score the final model
  path: null # or an independent test file, in data/
  features: [] # or a MATLAB file's test matrices, one for each matrix of inputs
  target: [] # and one for each target
rolling:
  folds: 20
  start: 0.5 # share of the series that the first fold trains on
  validation: 0.25 # the latest part of each fold's past
curve:
  shares: [0.25, 0.5, 0.75] # of each fold's training rows; all of them are tried too
  folds: 10
  repeats: 2 # a series is run once
  validation: 0.25
final:
  starts: 9 # networks trained on all rows; the one nearest their mean is kept
  validation: 0.25 # for the pilot networks that choose the number of epochs

threshold: # for two classes: set one, or else each row is given its likelier class
  probability: null # a row is called positive from this probability up
  sensitivity: null # or each fold chooses the threshold that finds this share of the positives
  balanced: false # or each fold chooses it for the best balanced accuracy

seed: 0 # the root of every network's seed
split_seed: 0 # draws the folds

intervals:
  level: 0.9 # of the model's prediction intervals
  adaptive: true # their width follows the expected error; false gives about the same width everywhere

decide:
  scheme: null # ranks runs and gates promotion; null takes repeated if it was run, else the first scheme
  metric: null # mse or mae; for classes log_loss, brier, auc, accuracy or balanced_accuracy; null takes mse or log_loss
  margin: 0.02 # a relative difference within this is practically equal

compute:
  workers: null # null takes all usable cores
  device: cpu # or cuda
  scheduler: null # a Dask scheduler's address

tracking:
  uri: null # null takes MLFLOW_TRACKING_URI, else mlruns/
  artifacts: null # with a database URI, the folder or URI for new experiments' files; null keeps them beside SQLite's file, else in mlruns/
  experiment: null # null takes the data file's stem
  fold_runs: true # false keeps the folds on the set-up's run alone
  log_data: true # false keeps the input values out of the store
