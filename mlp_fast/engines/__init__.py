"""The two ways to run a network: layer by layer, and compiled."""
