"""Training on known derivatives."""

import numpy as np
import pandas as pd
import pytest
from helpers import PLANS, assert_close, finite_differences, tuned
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from test_kernels import Identity, poison

import mlp_fast
from mlp_fast import reference, utils

pytestmark = pytest.mark.filterwarnings("ignore::mlp_fast.FitWarning")

SMOOTH = ["Tanh", "Sigmoid", "SiLU", "Softplus", "GELU", "Mish", "Sine", "ELU"]


def problem(rng, rows, inputs, outputs):
    return rng.normal(size=(rows, inputs)), rng.normal(size=(rows, outputs)), rng.normal(size=(rows, outputs, inputs))


def loss_and_gradient(net, x, y, **options):
    """As one step of plain descent shows them."""
    before = net.get_parameters()
    history = net.fit(x, y, optimizer=mlp_fast.SGD(1), epochs=1, batch_size=None, **options)
    gradient = before - net.get_parameters()
    net.set_parameters(before)
    return history.loss[0], gradient


@pytest.mark.parametrize("name", SMOOTH)
@pytest.mark.parametrize(("inputs", "outputs"), [(3, 2), (2, 3)], ids=["by rows", "by columns"])
def test_the_gradient_is_that_of_the_stated_loss(nn, rng, name, inputs, outputs):
    bend = getattr(nn, name)
    layers = [nn.Dense(inputs, 4), bend(), nn.Residual([nn.Sine(2), bend(), nn.Dense(4, 4)]), nn.Dense(4, outputs)]
    net = nn.Network(layers, dtype="float64", seed=0)
    (x, y, known), weights = problem(rng, 9, inputs, outputs), rng.random((9, outputs))
    known[rng.random(known.shape) < 0.2] = np.nan

    def stated(parameters):
        net.set_parameters(parameters)
        errors = (net.forward(x) - y) ** 2 + 0.7 * np.nansum((net.jacobian(x) - known) ** 2, axis=2) / inputs
        return 0.5 * (errors * weights / weights.mean()).sum(axis=1).mean()

    loss, gradient = loss_and_gradient(net, x, y, jacobians=known, jacobian_weight=0.7, sample_weight=weights)
    start = net.get_parameters()
    assert loss == pytest.approx(stated(start), rel=1e-12)
    np.testing.assert_allclose(gradient, finite_differences(stated, start), atol=1e-7)


STEPS = st.one_of(st.sampled_from(SMOOTH), st.tuples(st.sampled_from([1, 3, 8, 17, 70]), st.booleans(), st.booleans()))
RECIPES = st.recursive(st.lists(STEPS, max_size=3), lambda inner: st.lists(STEPS | inner, max_size=4), max_leaves=3)


def layers_of(nn, recipe, width):
    """A name is an activation, a tuple is a dense layer, and a list is a residual block."""
    layers = []
    for step in recipe:
        if isinstance(step, str):
            layers.append(getattr(nn, step)())
        elif isinstance(step, tuple):
            layers.append(nn.Dense(width, step[0], bias=step[1]))
            width, layers[-1].frozen = step[0], step[2]
        else:
            inner, end = layers_of(nn, step, width)
            layers.append(nn.Residual(inner if inner and end == width else [*inner, nn.Dense(end, width)]))
    return layers, width


@pytest.mark.usefixtures("isa", "first_layer")
@settings(max_examples=60)
@given(
    recipe=RECIPES,
    last=st.lists(st.sampled_from(["Tanh", []]), max_size=1),
    inputs=st.sampled_from([1, 2, 5, 40]),
    outputs=st.sampled_from([1, 3, 9]),
    batch=st.sampled_from([1, 2, 7, 33, 64, 150]),
    dtype=st.sampled_from(["float32", "float64"]),
    plan=st.sampled_from(list(PLANS)),
    threads=st.integers(2, 5),
)
def test_any_smooth_network_trains_like_the_reference(recipe, last, inputs, outputs, batch, dtype, plan, threads):
    rng = np.random.default_rng(0)
    x, y, known = problem(rng, batch + batch // 3 + 1, inputs, outputs)
    options = {"jacobians": known, "sample_weight": rng.random(len(x)), "epochs": 1, "batch_size": batch}

    def results(nn, threads):
        layers = layers_of(nn, [*recipe, (outputs, True, False), *last], inputs)[0]
        net = nn.Network(layers, dtype=dtype, seed=0, n_threads=threads)
        losses = net.fit(x, y, optimizer=nn.SGD(0.01, clip_norm=5), **options).loss
        if nn is mlp_fast:
            poison(net._engine.whole.program)
        return np.concatenate([losses, net.fit(x, y, **options).loss, net.get_parameters()])

    with tuned(dtype, **PLANS[plan]):
        serial = results(mlp_fast, 1)
        np.testing.assert_array_equal(results(mlp_fast, threads), serial)
    assert_close(serial, results(reference, 1), dtype, slack=10)


def test_a_loss_of_the_users_own_gets_the_same_term(rng):
    class Squares(mlp_fast.MSE):
        pass

    x, y, known = problem(rng, 20, 3, 2)
    nets = [mlp_fast.Network.from_sizes([3, 9, 2], "tanh", loss, seed=0) for loss in ("mse", Squares())]
    assert_close(*(np.hstack(loss_and_gradient(net, x, y, jacobians=known)) for net in nets), "float32")


def test_derivatives_cut_the_error_of_few_points_in_the_users_units(rng):
    def truth(x):
        u, v = (x[:, 0] - 1e6) / 50, x[:, 1] * 1e3
        return 1e4 + 30 * np.sin(u) * np.cos(v), 30 * np.c_[np.cos(u) * np.cos(v) / 50, -1e3 * np.sin(u) * np.sin(v)]

    x, x_test = (rng.uniform([1e6 - 100, -2e-3], [1e6 + 100, 2e-3], (rows, 2)) for rows in (40, 500))
    (y, slopes), errors = truth(x), []
    for known in (None, slopes):
        net = mlp_fast.Network.from_sizes([2, 12, 12, 1], "tanh", seed=0, standardize=True)
        net.fit(x, y, jacobians=known, optimizer="bfgs", epochs=600)
        errors.append(np.abs(net.predict(x_test) - truth(x_test)[0]).mean())
    assert errors[1] < min(errors[0] / 5, 0.02)
    np.testing.assert_allclose(net.jacobian(x)[:, 0] / slopes.std(axis=0), slopes / slopes.std(axis=0), atol=0.01)


def test_held_out_rows_give_no_derivatives(nn, rng):
    x, y, known = problem(rng, 30, 2, 1)
    held = utils.holdout_split(30, 0.2, None, seed=0)[1]
    spoilt, nets = known.copy(), [nn.Network.from_sizes([2, 5, 1], "tanh", seed=0) for _ in range(2)]
    spoilt[held] = 1e6
    for net, each in zip(nets, (known, spoilt), strict=True):
        history = net.fit(x, y, jacobians=each, validation=0.2, batch_size=7)
    np.testing.assert_array_equal(*(net.get_parameters() for net in nets))
    assert history.validation_loss[-1] == pytest.approx(net.evaluate(x[held], y[held]))


def test_derivatives_follow_the_columns_of_a_frame_or_their_own_names(nn, rng):
    x, y, known = problem(rng, 12, 3, 1)
    frame, slopes = pd.DataFrame(x, columns=list("abc")), pd.DataFrame(known[:, 0], columns=list("abc"))
    net = nn.Network.from_sizes([3, 5, 1], "tanh", seed=0)
    expected = loss_and_gradient(net, frame, y, jacobians=known)[1]
    for rows, given_slopes in [
        (frame[list("cab")], known[..., [2, 0, 1]]),
        (frame, slopes[list("bca")]),
        (frame[list("cab")], slopes),
        (x, known[:, 0].tolist()),
    ]:
        np.testing.assert_array_equal(loss_and_gradient(net, rows, y, jacobians=given_slopes)[1], expected)
    with pytest.raises(ValueError, match="order"):
        net.fit(frame, y, jacobians=slopes[::-1])
    with pytest.raises(ValueError, match="jacobians has the columns"):
        net.fit(frame, y, jacobians=slopes[list("bca")].add_prefix("d_").rename(columns={"d_a": "a"}))


@pytest.mark.parametrize(
    "make",
    [
        lambda nn: nn.ReLU(),
        lambda nn: nn.ELU(2),
        lambda nn: nn.SELU(),
        lambda nn: nn.LayerNorm(4),
        lambda nn: nn.Dropout(0.1),
        lambda nn: Identity(),
    ],
)
def test_other_layers_are_refused_by_name(nn, rng, make):
    x, y, known = problem(rng, 5, 2, 1)
    for layer in (make(nn), nn.Residual([make(nn)])):
        with pytest.raises(ValueError, match=rf"layers\.1.*{type(make(nn)).__name__}"):
            nn.Network([nn.Dense(2, 4), layer, nn.Dense(4, 1)]).fit(x, y, jacobians=known)


def test_bad_derivatives_change_nothing(nn, rng):
    x, y, known = problem(rng, 6, 3, 2)
    net = nn.Network.from_sizes([3, 4, 2], "tanh", standardize=True)
    before, huge = net.get_parameters(), known.copy()
    huge[4, 1, 2] = 1e60
    for arguments, options, complaint in [
        ((x, y), {"jacobians": known.swapaxes(1, 2)}, r"\(6, 2, 3\), not \(6, 3, 2\)"),
        ((x, y), {"jacobians": known.reshape(6, 6)}, "must have shape"),
        ((x, y), {"jacobians": known[1:]}, "must have shape"),
        ((x, y), {"jacobians": huge}, r"jacobians\[4, 1, 2\]"),
        ((x, y), {"jacobians": known, "jacobian_weight": -1}, "jacobian_weight"),
        ((sparse.csr_array(x), y), {"jacobians": known}, "dense"),
        (([(x, y)],), {"jacobians": known}, "batches"),
    ]:
        with pytest.raises((TypeError, ValueError), match=complaint):
            net.fit(*arguments, **options)
    np.testing.assert_array_equal(net.get_parameters(), before)
    assert net.scales is None
