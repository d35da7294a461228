"""`coefs_` and `intercepts_`: plain lists, as in scikit-learn, whose arrays are views of a network's."""

import copy
import operator
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from ..checks import Array
from ..compiled_network import Network
from ..export.sklearn import assemble
from ..layers.dense import Dense
from ..losses import Loss


def _views(network: Network) -> tuple[list[Array], list[Array]]:
    layers = [layer for layer in network.layers if isinstance(layer, Dense)]
    return [layer.weight.T for layer in layers], [layer.bias for layer in layers]


class WithNetwork(BaseEstimator):  # type: ignore[misc]
    activation: Any
    dropout: float
    coefs_: list[Array]
    intercepts_: list[Array]

    _network: Network | None = None
    _linked: tuple[Array, ...] = ()  # the views that the two lists were given

    def _network_loss(self, outputs: int) -> Loss:
        raise NotImplementedError

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coefs_") and hasattr(self, "intercepts_")

    @property
    def network_(self) -> Network:
        """The fitted network. It shares its weights with `coefs_` and `intercepts_`."""
        try:
            held = (*self.coefs_, *self.intercepts_)
        except AttributeError:
            raise NotFittedError(f"This {type(self).__name__} instance is not fitted yet. Call 'fit' first.") from None
        if len(held) != len(self._linked) or not all(map(operator.is_, held, self._linked)):
            self._take_assigned_weights()
        assert self._network is not None
        return self._network

    def _assembled(self, coefs: list[Any], intercepts: list[Any], dtype: Any, seed: int) -> Network:
        loss = self._network_loss(np.size(intercepts[-1]))
        return assemble(coefs, intercepts, self.activation, loss, self.dropout, dtype=dtype, seed=seed)

    def _take_assigned_weights(self) -> None:
        """Into new memory, since the user may still hold the earlier arrays."""
        old, single = self._network, all(np.asarray(each).dtype == np.float32 for each in self.coefs_)
        dtype = old.dtype if old is not None else np.float32 if single else np.float64
        network = self._assembled(self.coefs_, self.intercepts_, dtype, 0)
        if old is not None and old.widths == network.widths:  # then the optimizer carries on
            parameters, network = network.get_parameters(), copy.deepcopy(old)
            network.set_parameters(parameters)
        self._link(network, in_place=True)

    def _link(self, network: Network, in_place: bool = False) -> None:
        for name, views in zip(("coefs_", "intercepts_"), _views(network), strict=True):
            if in_place and isinstance(getattr(self, name), list):
                getattr(self, name)[:] = views
            else:
                setattr(self, name, views)
        self._network, self._linked = network, (*self.coefs_, *self.intercepts_)

    def __getstate__(self) -> dict[str, Any]:
        """Views do not survive copying, so they are made anew."""
        if not self.__sklearn_is_fitted__():
            return super().__getstate__()
        network = self.network_
        state = {name: each for name, each in super().__getstate__().items() if name not in _VIEWS}
        return state | {"_network": network}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if self._network is not None and "_linked" not in state:
            self._link(self._network)


_VIEWS = ("coefs_", "intercepts_", "_linked")
