"""The ways to run a network, from layer by layer in NumPy to whole epochs in one native call."""
