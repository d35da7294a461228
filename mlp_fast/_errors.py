"""The exceptions and warnings of this package."""


class DivergenceError(FloatingPointError, ValueError):
    """Training met a loss that is not finite. The network keeps its last good weights."""


class FitWarning(UserWarning):
    """A fit ran to its end, but its result is probably of no use."""
