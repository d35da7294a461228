"""Estimators that take a table as it comes, and need no settings. docs/tabular.md is the guide."""

from .classifier import TabularClassifier
from .regressor import TabularRegressor

__all__ = ["TabularClassifier", "TabularRegressor"]
