"""Models to and from other libraries. Each function imports its library only when called."""

from .onnx import to_onnx
from .pytorch import from_pytorch, to_pytorch
from .sklearn import from_sklearn

__all__ = ["from_pytorch", "from_sklearn", "to_onnx", "to_pytorch"]
