import io

import numpy as np
import pandas as pd

from mlp_fast.tabular import TabularClassifier, TabularRegressor


def regressor(**options):
    return TabularRegressor(**{"random_state": 0, "n_members": 3} | options)


def classifier(**options):
    return TabularClassifier(**{"random_state": 0, "n_members": 3} | options)


def through_csv(frame):
    return pd.read_csv(io.StringIO(frame.assign(filler=1).to_csv(index=False))).drop(columns="filler")


def coverage(model, x, y):
    low, high = model.predict_interval(x, 0.9).T
    return np.mean((low <= y) & (y <= high))
