"""The algorithms among which `primlib.cpu.convolution` chooses, and their plans."""
