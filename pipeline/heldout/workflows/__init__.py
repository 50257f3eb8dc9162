"""The DVC stages: file I/O around the functions that `heldout run` and the Python API also call."""
