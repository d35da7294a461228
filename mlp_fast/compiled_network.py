"""The Network of the compiled front door."""

from collections.abc import Sequence
from typing import Any, ClassVar

from . import network
from .engines import compiled_layers, fused
from .engines.stepwise import Stepwise
from .layers.base import Layer


class Network(network.Network):
    __doc__ = network.Network.__doc__

    _layer_types: ClassVar[dict[str, Any]] = network.Network._layer_types | {
        kind.__name__: kind for kind in compiled_layers.WITH_KERNELS
    }

    @staticmethod
    def _engine_type(layers: Sequence[Layer]) -> type[Stepwise]:
        return fused.choose(layers)
