"""The Network of the compiled front door."""

from collections.abc import Sequence
from typing import Any, ClassVar

from .._engines import compiled_layers, fused
from .._engines.stepwise import Stepwise
from .._layers.base import Layer
from . import base


class Network(base.Network):
    __doc__ = base.Network.__doc__

    _layer_types: ClassVar[dict[str, Any]] = base.Network._layer_types | {
        kind.__name__: kind for kind in compiled_layers.WITH_KERNELS
    }

    @staticmethod
    def _engine_type(layers: Sequence[Layer]) -> type[Stepwise]:
        return fused.choose(layers)


COMPILED_CLASSES = Network._layer_types | {"Network": Network}
