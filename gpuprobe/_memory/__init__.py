"""Where the memory is: on a GPU, in torch, and on the host."""
