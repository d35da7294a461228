"""`coefs_` and `intercepts_`: plain lists, as in scikit-learn, whose arrays are views of a network's."""

import copy
import operator
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from .. import Loss, Network, reference
from ..export import from_coefs
from ..utils import Array, pickle_state, unpickle_state

_STATE = ("network", "built_from", "first_rate", "stalled", "multilabel")  # that pickles hold


def _views(network: Network) -> tuple[list[Array], list[Array]]:
    layers = [layer for layer in network.layers if isinstance(layer, reference.Dense)]
    return [layer.weight.T for layer in layers], [layer.bias for layer in layers]


class WithNetwork(BaseEstimator):  # type: ignore[misc]
    activation: Any
    dropout: float
    coefs_: list[Array]
    intercepts_: list[Array]

    _network: Network | None = None
    _linked: tuple[Array, ...] = ()  # the views that the two lists were given
    _implied: dict[str, Any]  # the attributes that follow from the network, and that it cannot follow

    def _network_loss(self, outputs: int) -> Loss:
        raise NotImplementedError

    def _output_activation(self, loss: Loss) -> str:
        raise NotImplementedError

    def _hear_of_outputs(self, outputs: int) -> None:
        """Weights have been assigned to a model that was never fitted."""

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coefs_") and hasattr(self, "intercepts_")

    @property
    def network_(self) -> Network:
        """The fitted network. It shares its weights with `coefs_` and `intercepts_`."""
        network = self._current_network()
        for name, value in self._implied.items():
            if (given := self.__dict__.get(name, value)) != value:
                raise ValueError(f"{name} is {given!r}, but this model's weights and loss make it {value!r}")
        return network

    def _current_network(self) -> Network:
        try:
            held = (*self.coefs_, *self.intercepts_)
        except AttributeError:
            raise NotFittedError(f"This {type(self).__name__} instance is not fitted yet. Call 'fit' first.") from None
        if len(held) != len(self._linked) or not all(map(operator.is_, held, self._linked, strict=True)):
            self._take_assigned_weights()
        assert self._network is not None
        return self._network

    def _assembled(self, coefs: list[Any], intercepts: list[Any], dtype: Any, seed: int) -> Network:
        loss = self._network_loss(np.size(intercepts[-1]))
        return from_coefs(coefs, intercepts, self.activation, loss, dropout=self.dropout, dtype=dtype, seed=seed)

    def _take_assigned_weights(self) -> None:
        """Into new memory, since the user may still hold the earlier arrays."""
        old, single = self._network, all(np.asarray(each).dtype == np.float32 for each in self.coefs_)
        dtype = old.dtype if old is not None else np.float32 if single else np.float64
        if old is None:
            self._hear_of_outputs(np.size(self.intercepts_[-1]))
        network = self._assembled(self.coefs_, self.intercepts_, dtype, 0)
        if old is not None and old.widths == network.widths:  # then the optimizer carries on
            parameters, network = network.get_parameters(), copy.deepcopy(old)
            network.set_parameters(parameters)
        untouched = [name for name, value in getattr(self, "_implied", {}).items() if vars(self).get(name) == value]
        self._link(network, in_place=True)
        self.__dict__.update({name: self._implied[name] for name in untouched})

    def _link(self, network: Network, in_place: bool = False) -> None:
        for name, views in zip(("coefs_", "intercepts_"), _views(network), strict=True):
            if in_place and isinstance(getattr(self, name), list):
                getattr(self, name)[:] = views
            else:
                setattr(self, name, views)
        self._network, self._linked = network, (*self.coefs_, *self.intercepts_)
        self._implied = {"n_layers_": len(self.coefs_) + 1, "out_activation_": self._output_activation(network.loss)}
        if len(names := getattr(self, "feature_names_in_", ())) == network.widths[0]:
            network.input_names = names

    def __getstate__(self) -> dict[str, Any]:
        """Views do not survive copying, so they are made anew."""
        if self.__sklearn_is_fitted__():
            self._current_network()
        attributes = dict(super().__getstate__())
        for name in ("coefs_", "intercepts_", "_linked", "_implied") if self.__sklearn_is_fitted__() else ():
            del attributes[name]
        state = {name: attributes.pop(f"_{name}") for name in _STATE if f"_{name}" in attributes}
        return pickle_state(attributes, state)

    def __setstate__(self, stored: dict[str, Any]) -> None:
        attributes, state = unpickle_state(stored, "mlp")
        super().__setstate__(attributes | {f"_{name}": value for name, value in state.items()})
        if self._network is not None and "_linked" not in attributes:
            self._link(self._network)
