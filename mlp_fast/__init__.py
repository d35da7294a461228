"""Multilayer perceptrons on compiled kernels. `mlp_fast.reference` has the same API in plain NumPy."""

from . import reference
from .compiled_network import Network
from .engines.compiled_layers import (
    ELU,
    GELU,
    SELU,
    BatchNorm,
    Dense,
    Dropout,
    LayerNorm,
    LeakyReLU,
    Mish,
    PiecewiseLinear,
    ReLU,
    Sigmoid,
    SiLU,
    Sine,
    Softplus,
    Tanh,
)
from .errors import DivergenceError, FitWarning
from .history import History
from .layers.base import Layer
from .losses import MSE, Absolute, BinaryCrossEntropy, CrossEntropy, Gaussian, Huber, Loss, Poisson, Quantile
from .native import info
from .optimizers import SGD, Adam, AdamW, Optimizer, RMSprop
from .schedules import CosineDecay, ExponentialDecay, InverseTimeDecay, OneCycle, ReduceOnPlateau, Schedule, StepDecay
from .version import __version__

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
    "__version__",
    "info",
    "reference",
]
