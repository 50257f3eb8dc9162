"""User-facing output: the text summary, the figures, the HTML report and the prediction tables."""
