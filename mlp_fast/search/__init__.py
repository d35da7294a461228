"""Hyperparameter search: over a grid, at random, or from coarse to fine. docs/search.md is the guide."""

from ..utils import publish
from ._result import SearchError, SearchResult
from ._space import Range
from ._strategies import coarse_to_fine, grid_search, random_search

__all__ = ["Range", "SearchError", "SearchResult", "coarse_to_fine", "grid_search", "random_search"]
publish(__name__, map(globals().get, __all__))
