"""Whether a GPU is healthy, and whether a measurement of it can be trusted."""
