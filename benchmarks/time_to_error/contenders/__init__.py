"""One module for each library, with the functions that it can offer.

`adam_curve`, `lbfgs_curve` and `bfgs_curve` train on a Surrogate for some seconds, and return a Curve.
`fit_table` trains on a Table, and returns the outcome.
`derivative_step` returns the loss of the first batch of some Derivatives, and the seconds that a step takes.
"""
