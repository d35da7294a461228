"""Estimators that take a table as it comes, and need no settings. docs/tabular.md is the guide."""

from ..utils import publish
from ._classifier import TabularClassifier
from ._regressor import TabularRegressor

__all__ = ["TabularClassifier", "TabularRegressor"]
publish(__name__, map(globals().get, __all__))
