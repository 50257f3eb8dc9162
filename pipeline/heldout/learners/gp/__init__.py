"""A Gaussian process with a length scale for each input."""
