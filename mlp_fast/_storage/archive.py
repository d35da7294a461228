"""The file: safetensors with a format version, a JSON description and a checksum over everything."""

import errno
import hashlib
import json
import os
import shutil
import stat
import uuid
from pathlib import Path
from typing import Any

import numpy as np

from .._data.arrays import Array
from .migrations import FORMAT_VERSION


def checksum(description: str, tensors: dict[str, Array]) -> str:
    """Digest text and arrays, alike under every version of Python and NumPy.

    Parameters
    ----------
    description : str
        Any text.
    tensors : dict of str to ndarray
        Their names, dtypes, shapes and values count, and their layout does not.

    Returns
    -------
    str
        SHA-256, in hexadecimal.

    Examples
    --------
    >>> import numpy as np
    >>> from mlp_fast import utils
    >>> utils.checksum("", {"x": np.eye(2)}) == utils.checksum("", {"x": np.eye(2).T})
    True
    """
    digest = hashlib.sha256(description.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype.str} {tensor.shape}".encode())
        digest.update(np.ascontiguousarray(tensor).view(np.uint8).data)
    return digest.hexdigest()


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    raise TypeError(f"cannot save the setting {value!r}: only numbers, text, and lists and dicts of them")


def as_text(description: dict[str, Any]) -> str:
    return json.dumps(description, default=_plain)


def _replaceable(target: Path) -> os.stat_result | None:
    """The state of the file that is there, if one is. Renaming over it would ask no leave."""
    if not target.exists():
        return None
    found = target.stat()
    if not stat.S_ISREG(found.st_mode):
        raise OSError(errno.EISDIR if target.is_dir() else errno.EINVAL, "Not a regular file")
    if not found.st_mode & 0o222 or not os.access(target, os.W_OK):
        raise OSError(errno.EACCES, "The file is read-only")
    return found


def _sync(folder: Path) -> None:
    if os.access(folder, os.R_OK):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno != errno.EINVAL:  # some network file systems cannot
                raise
        finally:
            os.close(descriptor)


def replace_file(path: str | os.PathLike[str], content: bytes) -> None:
    """Write a file so that a crash or a full disk leaves the earlier one whole, and as it was owned."""
    target = Path(path).resolve()
    temporary = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        earlier = _replaceable(Path(path))
        with temporary.open("xb") as file:
            if earlier is not None:
                made = temporary.stat()
                if (made.st_uid, made.st_gid) != (earlier.st_uid, earlier.st_gid):
                    os.chown(temporary, earlier.st_uid, earlier.st_gid)
                shutil.copystat(target, temporary)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
        _sync(target.parent)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        temporary.unlink(missing_ok=True)


def write(path: str | os.PathLike[str], description: dict[str, Any], tensors: dict[str, Array]) -> None:
    from safetensors.numpy import save

    text = as_text(description)
    tensors = {name: np.require(array, array.dtype.newbyteorder("="), "C") for name, array in tensors.items()}
    metadata = {"mlp_fast_format": str(FORMAT_VERSION), "description": text, "sha256": checksum(text, tensors)}
    replace_file(path, save(tensors, metadata))


def read(path: str | os.PathLike[str]) -> tuple[int, str, dict[str, Array]]:
    """The version, the JSON text and the tensors. safetensors refuses sizes that the file does not bear out."""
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
    if metadata.get("sha256") != checksum(description, tensors):
        raise ValueError(f"{name} is damaged: its checksum does not match")
    return int(version), description, tensors
