"""Multilayer perceptrons on compiled kernels. `mlp_fast.reference` has the same API in plain NumPy."""

from . import reference as reference
from ._engines.native import info as info
from ._namespaces import publish as _publish
from ._network.compiled import COMPILED_CLASSES as _COMPILED_CLASSES
from ._storage.migrations import register_earlier_modules as _register_earlier_modules
from ._version import __version__ as __version__
from .reference import *  # noqa: F403

# The reference has the one list of names. Here, its Network and its layers give way to subclasses that run kernels.
globals().update(_COMPILED_CLASSES, __all__=[*reference.__all__, "__version__", "info", "reference"])
_publish(__name__, [*_COMPILED_CLASSES.values(), info])
_register_earlier_modules()
