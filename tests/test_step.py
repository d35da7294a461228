"""Single steps."""

import copy

import numpy as np
import pandas as pd
import pytest
from helpers import LOSSES, OPTIMIZERS, PLANS, assert_close, blobs, classifier, targets_for, tuned
from stored_models import Heavy
from test_kernels import Identity, mixed_layers
from test_residual import nested
from test_storage import COPIES

import mlp_fast

pytestmark = pytest.mark.filterwarnings("ignore::mlp_fast.FitWarning")

X, Y = blobs()
BATCHES = [(X[start : start + 64], Y[start : start + 64]) for start in range(0, 200, 64)]


@pytest.mark.parametrize("make", [*OPTIMIZERS.values(), Heavy], ids=[*OPTIMIZERS, "own"])
@pytest.mark.parametrize("extra", [[], [Identity()]], ids=["fused", "split"])
def test_steps_equal_an_epoch_of_the_same_batches(nn, make, extra):
    stepped, fitted, optimizer = nested(nn, *extra), nested(nn, *extra), make(l2=0.01, clip_norm=1)
    losses = [stepped.step(x, y, optimizer=optimizer) for x, y in BATCHES]
    history = fitted.fit(BATCHES, optimizer=optimizer, epochs=1, shuffle=False)
    np.testing.assert_array_equal(stepped.program.memory, fitted.program.memory)
    assert np.average(losses, weights=[64, 64, 64, 8]) == pytest.approx(history.loss[0])


@pytest.mark.parametrize("name", PLANS)
def test_steps_of_changing_sizes_have_the_same_bits_for_any_team(rng, name):
    x, y = rng.normal(size=(300, 19)), rng.integers(6, size=300)

    def trained(nn, threads):
        net = nn.Network(mixed_layers(nn), "cross_entropy", seed=0, n_threads=threads)
        losses = [net.step(x[:rows], y[:rows], optimizer=nn.SGD(0.01, 0.5)) for rows in (64, 64, 1, 300, 300, 40, 64)]
        return np.concatenate([losses, net.get_parameters()])

    with tuned(np.float32, **PLANS[name]):
        serial = trained(mlp_fast, 1)
        np.testing.assert_array_equal(trained(mlp_fast, 3), serial)
    assert_close(serial, trained(mlp_fast.reference, 1), "float32", slack=10)


@pytest.mark.parametrize("name", LOSSES)
def test_every_loss_steps_as_a_stream_does_with_weights_as_given(nn, rng, name):
    nets = [nn.Network.from_sizes([5, 6], loss=LOSSES[name], seed=0) for _ in range(2)]
    batch = X[:20], targets_for(name, rng, 20), 3 * rng.random(20)
    losses = [nets[0].step(*batch[:2], sample_weight=batch[2]) for _ in range(3)]
    assert_close(losses, nets[1].fit([batch], epochs=3).loss, "float32")


def test_an_outside_gradient_steps_as_the_loss_that_it_comes_from(nn, rng):
    nets, y = [nn.Network.from_sizes([5, 9, 2], seed=0) for _ in range(2)], rng.normal(size=(200, 2))
    for _ in range(3):
        nets[0].step(X, y)
        assert nets[1].step(X, output_gradient=(nets[1].forward(X) - y) / len(X)) is None
    assert_close(*(net.get_parameters() for net in nets), "float32")


def test_a_function_gets_the_scores_of_the_step_itself(nn):
    nets = nested(nn, dtype="float64"), nested(nn, dtype="float64")
    for x, y in BATCHES:
        nets[0].step(x, y, optimizer=nn.SGD(0.1))
        nets[1].step(
            x, output_gradient=lambda z, y=y: nets[1].loss.evaluate(z, y[:, None])[1] / len(z), optimizer=nn.SGD(0.1)
        )
    assert_close(*(net.program.memory for net in nets), "float64")


def test_a_lone_row_and_other_forms_of_a_batch_step_alike(nn):
    forms = [(X[:1], Y[:1]), (X[0], Y[0]), (X[0].tolist(), int(Y[0])), (X[:1].astype(float), Y[:1].astype(np.uint8))]
    nets = [classifier(nn) for _ in forms]
    assert len({tuple(net.step(*form) for _ in range(3)) for net, form in zip(nets, forms, strict=True)}) == 1


def test_the_columns_of_frames_are_matched_by_name(nn):
    frame, nets = pd.DataFrame(X, columns=list("abcde")), [classifier(nn), classifier(nn)]
    assert [nets[0].step(frame, Y), nets[0].step(frame[list("edcba")], Y)] == [nets[1].step(X, Y) for _ in range(2)]


def test_an_optimizer_that_is_built_for_each_step_keeps_its_moments(nn):
    nets, optimizer = [classifier(nn), classifier(nn)], nn.Adam()
    for index, (x, y) in enumerate(BATCHES):
        optimizer.learning_rate = 0.1 / (1 + index)
        nets[0].step(x, y, optimizer=optimizer)
        nets[1].step(x, y, optimizer=nn.Adam(0.1 / (1 + index)))
    np.testing.assert_array_equal(*(net.get_parameters() for net in nets))
    fresh = nn.Network(nets[0].layers, "cross_entropy")
    for net in (nets[0], fresh):
        net.step(X, Y, optimizer=nn.Adam(beta1=0.5))
    np.testing.assert_array_equal(nets[0].get_parameters(), fresh.get_parameters())


def test_a_change_between_steps_takes_effect(nn):
    net = classifier(nn)
    net.step(X, Y), net.step(X, Y)
    first, last = net.layers[0].weight.copy(), net.layers[-1].weight.copy()
    net.layers[0].frozen = True
    net.step(X, Y)
    assert (net.layers[0].weight == first).all()
    assert (net.layers[-1].weight != last).any()
    loss = net.step(X, Y)
    net.optimizer.l2 = 10
    assert net.step(X, Y) > loss + 1
    net.loss_and_gradient(X, Y)
    net.step(X, Y)
    assert not net.layers[-1].gradients
    net.layers[-1].frozen = True
    with pytest.raises(ValueError, match="nothing to train"):
        net.step(X, Y)


def test_to_a_schedule_each_step_is_an_epoch(nn):
    nets = [classifier(nn), classifier(nn)]
    losses = [nets[0].step(X, Y, optimizer=nn.SGD(nn.CosineDecay(0.1, 4))) for _ in range(4)]
    assert_close(
        losses, nets[1].fit(X, Y, optimizer=nn.SGD(nn.CosineDecay(0.1, 4)), epochs=4, batch_size=None).loss, "float32"
    )
    with pytest.raises(ValueError, match="would learn nothing"):
        nets[0].step(X, Y)


@pytest.mark.parametrize("route", COPIES)
def test_a_copy_steps_on_alike_and_a_fit_continues_it(nn, route, tmp_path):
    net = nested(nn)
    net.step(X, Y), net.step(X, Y)
    twin = COPIES[route](net, tmp_path)
    assert [twin.step(X, Y), twin.fit(X, Y), twin.step(X, Y)] == [net.step(X, Y), net.fit(X, Y), net.step(X, Y)]


def spoiled(array, value):
    array = array.astype(float)
    array[(17, 1)[: array.ndim]] = value
    return array


@pytest.mark.parametrize(
    ("x", "given", "message"),
    [
        (spoiled(X, np.nan), {"y": Y}, r"x\[17, 1\] is nan"),
        (spoiled(X, 1e300), {"y": Y}, r"x\[17, 1\] is 1e\+300"),
        (X, {"y": spoiled(Y, 3)}, r"y\[17\] is 3"),
        (X, {"y": spoiled(Y, 1 + 1e-9)}, r"y\[17\] is 1.0"),
        (X, {"y": Y[1:]}, "x has 200 rows, but y has 199"),
        (X[:, :4], {"y": Y}, "x has 4 columns"),
        (X[:0], {"y": Y[:0]}, "x has no rows"),
        (X, {"y": Y, "sample_weight": spoiled(Y, -1)}, r"sample_weight\[17\] is -1.0, which is negative"),
        (X, {"y": Y, "sample_weight": np.ones((200, 3))}, "use class_weight"),
        (X, {"output_gradient": spoiled(X[:, :3], np.inf)}, r"output_gradient\[17, 1\] is inf"),
        (X, {"output_gradient": X[:, :2]}, "output_gradient has 2 columns"),
        (X, {"output_gradient": X[:1, :3]}, "x has 200 rows, but output_gradient has 1"),
        (X, {"output_gradient": lambda scores: scores[:5]}, "output_gradient has 5"),
        (X, {"output_gradient": X[:, :3], "sample_weight": Y}, "sample_weight goes with y"),
        (X, {"output_gradient": X[:, :3], "y": Y}, "either y or output_gradient"),
        (X, {}, "either y or output_gradient"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(nn, x, given, message):
    net = nested(nn)
    net.step(X, Y), net.step(X, Y)
    twin = copy.deepcopy(net)
    with pytest.raises((TypeError, ValueError), match=message):
        net.step(x, **given)
    assert net.step(X, Y) == twin.step(X, Y)
    np.testing.assert_array_equal(net.program.memory, twin.program.memory)


@pytest.mark.parametrize(("loss", "wrong"), [("binary_cross_entropy", 1.5), ("poisson", -1), ("mse", np.inf)])
def test_a_target_out_of_range_is_refused_at_any_step(nn, loss, wrong):
    net = nn.Network.from_sizes([5, 1], loss=loss)
    net.step(X, Y % 2), net.step(X, Y % 2)
    with pytest.raises(ValueError, match=rf"y\[17\] is {wrong}"):
        net.step(X, spoiled(Y % 2, wrong))


@pytest.mark.parametrize("sizes", [[5, 1], [5, 64, 64, 1], [5, 900, 900, 1]])
def test_a_loss_that_overflows_makes_no_update(nn, sizes):
    net = nn.Network.from_sizes(sizes, seed=0)
    net.step(X, Y)
    twin = copy.deepcopy(net)
    with pytest.raises(nn.DivergenceError, match="The weights have not changed"):
        net.step(X, spoiled(Y, 1e30))
    assert [net.step(X, Y), net.step(X, Y)] == [twin.step(X, Y), twin.step(X, Y)]


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_an_update_that_overflows_leaves_finite_weights(nn, name):
    net = nn.Network.from_sizes([5, 9, 1], seed=0)
    with pytest.raises(nn.DivergenceError, match="the update overflowed"):
        net.step(X, output_gradient=np.full(200, 3e38), optimizer=OPTIMIZERS[name]())
    assert np.isfinite(net.get_parameters()).all()
