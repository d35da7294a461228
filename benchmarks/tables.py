"""The real tables, from a folder whose manifest.json says how to read each and whom to credit."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler


class Table(NamedTuple):
    x: pd.DataFrame
    y: np.ndarray  # class indices, or values
    classifies: bool


def read(folder: Path, name: str) -> Table:
    entry = next(each for each in json.loads((folder / "manifest.json").read_text()) if each["name"] == name)
    frame = pd.read_csv(folder / entry["file"], **entry["read_csv_kwargs"]).drop(columns=entry["drop"])
    y, classifies = frame.pop(entry["target"]).to_numpy(), entry["task"] != "regression"
    return Table(frame.rename(columns=str), np.unique(y, return_inverse=True)[1] if classifies else y, classifies)


def standard_preprocessing() -> Any:
    """What a plain MLP needs: imputed, standardised numbers and one-hot categories."""
    return make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
