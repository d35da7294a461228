"""The file: safetensors with a format version, a JSON description and a checksum over everything."""

import hashlib
import json
import os
import shutil
import uuid
from pathlib import Path
from typing import Any

import numpy as np

from .checks import Array

FORMAT_VERSION = 2


def _checksum(description: str, tensors: dict[str, Array]) -> str:
    digest = hashlib.sha256(description.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype.str} {tensor.shape}".encode())
        digest.update(np.ascontiguousarray(tensor).data)
    return digest.hexdigest()


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    raise TypeError(f"cannot save the setting {value!r}: only numbers, text, and lists and dicts of them")


def replace_file(path: str | os.PathLike[str], content: bytes) -> None:
    """Write a file so that a crash or a full disk leaves the earlier one whole."""
    target = Path(path).resolve()
    temporary = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with temporary.open("xb") as file:
            if target.exists():
                shutil.copymode(target, temporary)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        temporary.unlink(missing_ok=True)


def write(path: str | os.PathLike[str], description: dict[str, Any], tensors: dict[str, Array]) -> None:
    from safetensors.numpy import save

    text = json.dumps(description, default=_plain)
    metadata = {"mlp_fast_format": str(FORMAT_VERSION), "description": text, "sha256": _checksum(text, tensors)}
    replace_file(path, save(tensors, metadata))


def read(path: str | os.PathLike[str]) -> tuple[int, str, dict[str, Array]]:
    """The version, the JSON text and the tensors. safetensors refuses sizes that the file's length does not bear out."""
    from safetensors import SafetensorError, safe_open

    name = os.fspath(path)
    Path(path).open("rb").close()  # for Python's own errors about the path
    try:
        with safe_open(name, "numpy") as file:
            metadata = file.metadata() or {}
            version = metadata.get("mlp_fast_format", "")
            if not version.isdecimal():
                raise ValueError(f"{name} is not an mlp_fast model, or is damaged: it has no format version")
            if version not in map(str, range(1, FORMAT_VERSION + 1)):
                raise ValueError(
                    f"{name} has format version {version}, but this mlp_fast reads up to {FORMAT_VERSION}: "
                    "it needs a newer mlp_fast, or is damaged"
                )
            tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118 (not a dict)
    except (SafetensorError, TypeError) as error:
        raise ValueError(f"{name} is not an mlp_fast model, or is damaged: {error}") from None
    description = metadata.get("description", "")
    if metadata.get("sha256") != _checksum(description, tensors):
        raise ValueError(f"{name} is damaged: its checksum does not match")
    return int(version), description, tensors
