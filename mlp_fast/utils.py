"""Tools for estimators and searches that are built on `Network`, as those of this package are.

`ACTIVATIONS`, `LOSSES` and `OPTIMIZERS` map each name to its class. The types are `Array`; `Rows`, a checked
array or CSR matrix; and `Inputs`, `BatchLike` and `ClassWeight`, as `Network.fit` takes them.
"""

from ._data.arrays import (
    Array,
    Inputs,
    Rows,
    as_contiguous,
    as_csr,
    as_finite,
    as_numeric,
    as_rows,
    check_same_order,
    column_positions,
    is_sparse,
    require,
    row_blocks,
)
from ._data.dataset import Batch, BatchLike, ClassWeight, holdout_split
from ._data.frames import InputNames
from ._data.sampling import ranks_within, sample_rows
from ._data.scales import Scales
from ._data.settings import check_choice, check_fraction, check_integer, check_number, check_seed, check_time_budget
from ._data.weights import as_weights
from ._engines.native import worker_count
from ._layers.activations import ACTIVATIONS
from ._losses import LOSSES, as_loss
from ._namespaces import publish
from ._network.assembly import check_activation
from ._network.ensembles import open_model, save_model
from ._optimizers import OPTIMIZERS
from ._storage.archive import checksum
from ._storage.migrations import upgrade_fine_stage, upgrade_fingerprint
from ._storage.pickles import Versioned, pickle_state, unpickle_state
from ._training.metrics import metrics_for
from ._training.plotting import new_figure, spans_decades
from ._training.progress import ProgressBar
from ._training.streams import join_batches

__all__ = [
    "ACTIVATIONS",
    "LOSSES",
    "OPTIMIZERS",
    "Array",
    "Batch",
    "BatchLike",
    "ClassWeight",
    "InputNames",
    "Inputs",
    "ProgressBar",
    "Rows",
    "Scales",
    "Versioned",
    "as_contiguous",
    "as_csr",
    "as_finite",
    "as_loss",
    "as_numeric",
    "as_rows",
    "as_weights",
    "check_activation",
    "check_choice",
    "check_fraction",
    "check_integer",
    "check_number",
    "check_same_order",
    "check_seed",
    "check_time_budget",
    "checksum",
    "column_positions",
    "holdout_split",
    "is_sparse",
    "join_batches",
    "metrics_for",
    "new_figure",
    "open_model",
    "pickle_state",
    "publish",
    "ranks_within",
    "require",
    "row_blocks",
    "sample_rows",
    "save_model",
    "spans_decades",
    "unpickle_state",
    "upgrade_fine_stage",
    "upgrade_fingerprint",
    "worker_count",
]
publish(__name__, map(globals().get, __all__))
