"""The same API in plain NumPy: the specification of the kernels, and their baseline.

To learn backpropagation from it, read `Dense` in layers/dense.py, a loss in losses.py, and then
`backpropagate` and `train` in engines/stepwise.py. docs/mathematics.md derives what they compute.
"""

from .errors import DivergenceError, FitWarning
from .history import History
from .layers.activations import ELU, GELU, SELU, LeakyReLU, Mish, ReLU, Sigmoid, SiLU, Sine, Softplus, Tanh
from .layers.base import Layer
from .layers.dense import Dense
from .layers.dropout import Dropout
from .layers.normalization import BatchNorm, LayerNorm
from .layers.piecewise import PiecewiseLinear
from .losses import MSE, Absolute, BinaryCrossEntropy, CrossEntropy, Gaussian, Huber, Loss, Poisson, Quantile
from .network import Network
from .optimizers import SGD, Adam, AdamW, Optimizer, RMSprop
from .schedules import CosineDecay, ExponentialDecay, InverseTimeDecay, OneCycle, ReduceOnPlateau, Schedule, StepDecay

__all__ = [
    "ELU",
    "GELU",
    "MSE",
    "SELU",
    "SGD",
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
    "Schedule",
    "SiLU",
    "Sigmoid",
    "Sine",
    "Softplus",
    "StepDecay",
    "Tanh",
]
