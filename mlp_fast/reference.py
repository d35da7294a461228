"""The same API in plain NumPy: the specification of the kernels, and their baseline.

To learn backpropagation from it, read `Dense` in _layers/dense.py, a loss in _losses/, and then
`backpropagate` and `train` in _engines/eager.py. docs/mathematics.md derives what they compute.
"""

from ._errors import DivergenceError, FitWarning
from ._layers.activations import ELU, GELU, SELU, LeakyReLU, Mish, ReLU, Sigmoid, SiLU, Sine, Softplus, Tanh
from ._layers.base import Layer
from ._layers.batch_norm import BatchNorm
from ._layers.built_in import LAYERS
from ._layers.dense import Dense
from ._layers.dropout import Dropout
from ._layers.embedding import Embedding
from ._layers.layer_norm import LayerNorm
from ._layers.piecewise_linear import PiecewiseLinear
from ._layers.residual import Residual
from ._losses.base import Loss
from ._losses.classification import BinaryCrossEntropy, CrossEntropy
from ._losses.regression import MSE, Absolute, Gaussian, Huber, Poisson, Quantile
from ._namespaces import publish
from ._network.base import Network
from ._optimizers.adaptive import Adam, AdamW, RMSprop
from ._optimizers.base import Optimizer
from ._optimizers.bfgs import BFGS
from ._optimizers.schedules import (
    CosineDecay,
    ExponentialDecay,
    InverseTimeDecay,
    OneCycle,
    ReduceOnPlateau,
    Schedule,
    StepDecay,
)
from ._optimizers.sgd import SGD
from ._optimizers.soap import SOAP
from ._training.history import History

__all__ = [
    "BFGS",
    "ELU",
    "GELU",
    "MSE",
    "SELU",
    "SGD",
    "SOAP",
    "Absolute",
    "Adam",
    "AdamW",
    "BatchNorm",
    "BinaryCrossEntropy",
    "CosineDecay",
    "CrossEntropy",
    "Dense",
    "DivergenceError",
    "Dropout",
    "Embedding",
    "ExponentialDecay",
    "FitWarning",
    "Gaussian",
    "History",
    "Huber",
    "InverseTimeDecay",
    "Layer",
    "LayerNorm",
    "LeakyReLU",
    "Loss",
    "Mish",
    "Network",
    "OneCycle",
    "Optimizer",
    "PiecewiseLinear",
    "Poisson",
    "Quantile",
    "RMSprop",
    "ReLU",
    "ReduceOnPlateau",
    "Residual",
    "Schedule",
    "SiLU",
    "Sigmoid",
    "Sine",
    "Softplus",
    "StepDecay",
    "Tanh",
]
publish(__name__, [Network, *LAYERS.values()])
publish("mlp_fast", map(globals().get, __all__))  # the rest is the same in both
