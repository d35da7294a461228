"""Drop-ins for scikit-learn's MLPClassifier and MLPRegressor. docs/sklearn.md lists the differences."""

import warnings
from contextlib import suppress

from ..utils import publish
from ._classifier import MLPClassifier
from ._regressor import MLPRegressor

# skl2onnx finds converters by exact type, so they must be there before it looks. A mismatch of its versions raises
# all kinds of errors and warnings, which are no concern of those who never convert a model.
with suppress(Exception), warnings.catch_warnings(action="ignore"):
    from . import _onnx_converters  # noqa: F401

__all__ = ["MLPClassifier", "MLPRegressor"]
publish(__name__, map(globals().get, __all__))
