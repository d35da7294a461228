"""Hyperparameter search: over a grid, at random, or from coarse to fine. docs/search.md is the guide."""

from .result import SearchError, SearchResult
from .strategies import coarse_to_fine, grid_search, random_search

__all__ = ["SearchError", "SearchResult", "coarse_to_fine", "grid_search", "random_search"]
