"""One module or package for each library, with the functions that it can offer.

`trainer(case, x, y)` returns a function that trains for the case's epochs and returns the last
one's mean loss. An "output gradient" has no loss, so it returns what such steps lower: the mean of
scores * dy, on the last batch at least. `server(case, weights)` returns the forward pass for a list of (weight, bias).
"""
