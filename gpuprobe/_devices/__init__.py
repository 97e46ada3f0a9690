"""Finding devices: what the machine has, how CUDA numbers it, and what a user calls it."""
