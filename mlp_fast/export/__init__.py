"""Models to and from other libraries. Each function imports its library only when called."""

from ..utils import publish
from ._from_pytorch import from_pytorch
from ._onnx import OnnxGraph, to_onnx
from ._sklearn import from_coefs, from_sklearn
from ._to_pytorch import to_pytorch

__all__ = ["OnnxGraph", "from_coefs", "from_pytorch", "from_sklearn", "to_onnx", "to_pytorch"]
publish(__name__, map(globals().get, __all__))
