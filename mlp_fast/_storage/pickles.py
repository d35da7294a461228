"""What a pickle holds beside its public class: public attributes, and our own state under a format version."""

from typing import Any, Literal

from . import migrations

KEY = "mlp_fast"


def pickle_state(attributes: dict[str, Any], state: dict[str, Any] | None = None) -> dict[str, Any]:
    """Make what ``__getstate__`` returns: public attributes, and private state under the format's version.

    Parameters
    ----------
    attributes : dict
        By name.
    state : dict, optional
        Plain data, arrays and objects of public classes.

    Returns
    -------
    dict
        The attributes, and one more entry.

    Examples
    --------
    >>> from mlp_fast import utils
    >>> utils.unpickle_state(utils.pickle_state({"alpha": 1}, {"count": 2}))
    ({'alpha': 1}, {'count': 2})
    """
    return attributes | {KEY: {"format": migrations.FORMAT_VERSION, **(state or {})}}


def unpickle_state(
    stored: object, kind: Literal["plain", "network", "mlp", "tabular"] = "plain"
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Read what `pickle_state` made, in today's format. A newer format is refused.

    Parameters
    ----------
    stored : object
        What ``__setstate__`` was given.
    kind : {"plain", "network", "mlp", "tabular"}, default "plain"
        Which migrations apply.

    Returns
    -------
    attributes, state : dict
        As `pickle_state` takes them.

    Examples
    --------
    >>> from mlp_fast import utils
    >>> utils.unpickle_state({"alpha": 1})
    ({'alpha': 1}, {})
    """
    if not isinstance(stored, dict) or KEY not in stored:
        return migrations.unversioned_pickle(kind, stored)
    attributes = dict(stored)
    state = dict(attributes.pop(KEY))
    if (version := state.pop("format")) > migrations.FORMAT_VERSION:
        raise ValueError(
            f"this pickle has format version {version}, but this mlp_fast reads up to {migrations.FORMAT_VERSION}: "
            "it needs a newer mlp_fast"
        )
    return attributes, migrations.upgrade_pickle(kind, version, state)


class Versioned:
    """A base for classes whose attributes are all public. Their pickles carry the format's version.

    Examples
    --------
    >>> from mlp_fast import utils
    >>> class Setting(utils.Versioned): ...
    >>> list(Setting().__getstate__())
    ['mlp_fast']
    """

    def __getstate__(self) -> dict[str, Any]:
        state: Any = super().__getstate__()
        attributes, slots = state if isinstance(state, tuple) else (state, {})
        return pickle_state((attributes or {}) | slots)

    def __setstate__(self, stored: dict[str, Any]) -> None:
        for name, value in unpickle_state(stored)[0].items():
            object.__setattr__(self, name, value)  # a frozen dataclass allows no other way
