"""What a fitted model has learned, and which rows are unusual."""
