"""The Network of the compiled front door."""

from collections.abc import Mapping
from typing import ClassVar

from .._engines.compiled import CompiledEngine
from .._engines.lone_layers import COMPILED_LAYERS
from .._engines.protocol import Engine
from .._layers.built_in import BuiltIn
from . import base


class Network(base.Network):
    __doc__ = base.Network.__doc__

    _layer_types: ClassVar[Mapping[str, type[BuiltIn]]] = COMPILED_LAYERS
    _engine_type: ClassVar[type[Engine]] = CompiledEngine


COMPILED_CLASSES = COMPILED_LAYERS | {"Network": Network}
