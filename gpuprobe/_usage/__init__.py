"""What a block of code cost the GPUs. `measure` and `span` are its two fronts."""
