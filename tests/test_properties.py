"""Random architectures, dtypes and batch sizes."""

import numpy as np
import pytest
from helpers import LOSSES, OPTIMIZERS, PLANS, assert_close, targets_for, tuned
from hypothesis import given, settings
from hypothesis import strategies as st

import mlp_fast
from mlp_fast import reference
from mlp_fast.utils import ACTIVATIONS

KINDS = st.sampled_from(
    ["Dense"] * 8
    + ["LayerNorm", "Dropout"] * 2
    + ["BatchNorm", "ReLU", *(kind.__name__ for kind in ACTIVATIONS.values())]
)
WIDTHS = st.integers(1, 80)


def build(nn, inputs, recipe, loss, **options):
    layers, width = [], inputs
    for kind, outputs, frozen in recipe:
        arguments = (
            (width, outputs) if kind == "Dense" else (width,) if "Norm" in kind else (0.25,) * (kind == "Dropout")
        )
        layers.append(getattr(nn, kind)(*arguments, **{"epsilon": 0.1} if "Norm" in kind else {}))
        layers[-1].frozen = frozen
        width = outputs if kind == "Dense" else width
    net = nn.Network([*layers, nn.Dense(width, 6)], LOSSES[loss], seed=3, **options)
    # Zero biases would put many values exactly on a kink.
    net.set_parameters(0.7 * net.get_parameters() + np.random.default_rng(1).normal(0, 0.03, net.n_parameters))
    return net


@pytest.mark.usefixtures("isa")
@pytest.mark.filterwarnings("ignore::mlp_fast.FitWarning")
@settings(max_examples=120)
@given(
    inputs=WIDTHS,
    recipe=st.lists(st.tuples(KINDS, WIDTHS, st.sampled_from([False, False, True])), max_size=8),
    loss=st.sampled_from(list(LOSSES)),
    optimizer=st.sampled_from(["sgd", "momentum", "nesterov"]),
    dtype=st.sampled_from(["float32", "float64"]),
    batch=st.integers(1, 260),
    plan=st.sampled_from(list(PLANS)),
    threads=st.integers(2, 5),
)
def test_any_network_trains_like_the_reference(inputs, recipe, loss, optimizer, dtype, batch, plan, threads):
    rng = np.random.default_rng(0)
    rows = 2 * batch + batch // 3
    x, y = rng.normal(size=(rows, inputs)), targets_for(loss, rng, rows)

    def results(nn, threads):
        net = build(nn, inputs, recipe, loss, dtype=dtype, n_threads=threads)
        history = net.fit(
            x, y, optimizer=OPTIMIZERS[optimizer](clip_norm=1), epochs=1, batch_size=batch, gradient_norms=True
        )
        norms = np.ravel(list(history.gradient_norms.values()))
        return np.concatenate([net.get_parameters(), history.loss, norms, net.forward(x).ravel()])

    with tuned(dtype, **PLANS[plan]):
        serial = results(mlp_fast, 1)
        np.testing.assert_array_equal(results(mlp_fast, threads), serial)
    assert_close(serial, results(reference, 1), dtype, slack=10)
