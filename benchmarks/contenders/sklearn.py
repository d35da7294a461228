from collections.abc import Callable
from typing import Any

from sklearn.neural_network import MLPClassifier

from ..cases import Case


def trainer(case: Case, x: Any, y: Any) -> Callable[[], float]:
    model = MLPClassifier(
        case.sizes[1:-1],
        alpha=0,
        batch_size=case.batch,
        max_iter=case.epochs,
        n_iter_no_change=10**6,
        warm_start=True,
        random_state=0,
    )
    return lambda: model.fit(x, y).loss_
