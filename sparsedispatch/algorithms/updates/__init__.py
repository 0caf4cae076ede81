"""The optimizers' kernels, which write to a weight and its state in place."""
