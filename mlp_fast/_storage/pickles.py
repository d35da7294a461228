"""What a pickle holds beside its public class: public attributes, and our own state under a format version."""

from typing import Any, Literal

from . import migrations

KEY = "mlp_fast"


def pickle_state(attributes: dict[str, Any], **state: object) -> dict[str, Any]:
    return attributes | {KEY: {"format": migrations.FORMAT_VERSION, **state}}


def unpickle_state(
    stored: Any, kind: Literal["plain", "network", "mlp", "tabular"] = "plain"
) -> tuple[dict[str, Any], dict[str, Any]]:
    if not isinstance(stored, dict) or KEY not in stored:
        return migrations.unversioned_pickle(kind, stored)
    attributes = dict(stored)
    state = dict(attributes.pop(KEY))
    if (version := state.pop("format")) > migrations.FORMAT_VERSION:
        raise ValueError(
            f"this pickle has format version {version}, but this mlp_fast reads up to {migrations.FORMAT_VERSION}: "
            "it needs a newer mlp_fast"
        )
    return attributes, state


class Versioned:
    def __getstate__(self) -> dict[str, Any]:
        state: Any = super().__getstate__()
        attributes, slots = state if isinstance(state, tuple) else (state, {})
        return pickle_state((attributes or {}) | slots)

    def __setstate__(self, stored: dict[str, Any]) -> None:
        for name, value in unpickle_state(stored)[0].items():
            object.__setattr__(self, name, value)  # a frozen dataclass allows no other way
