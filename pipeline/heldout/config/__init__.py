"""Building validated Settings from conf/, params.yaml and the command line."""
