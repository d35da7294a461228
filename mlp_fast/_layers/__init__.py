"""The layers, each defined once with its NumPy arithmetic."""
