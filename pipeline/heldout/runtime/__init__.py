"""The code that a logged model carries with it: its records, input parsing, preprocessing and inference."""
