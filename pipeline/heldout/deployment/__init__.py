"""Building the deployable model, the promotion policy, and monitoring a model on new rows."""
