"""One module for each library, with the functions that it can offer.

`trainer(case, x, y)` returns a function that trains for the case's epochs and returns the last
one's mean loss. `server(case, weights)` returns the forward pass for a list of (weight, bias).
"""
