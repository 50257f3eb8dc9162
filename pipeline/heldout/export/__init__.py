"""Model export. A model is converted once to a computation graph, from which each file format is generated."""
