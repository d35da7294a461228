import gc
import io
import sys
import tracemalloc
import warnings

import matplotlib
import numpy as np
import pytest
from helpers import blobs, classifier
from sklearn import metrics
from sklearn.datasets import load_digits
from sklearn.utils.class_weight import compute_sample_weight

import mlp_fast
from mlp_fast._training import progress
from mlp_fast.utils import holdout_split

pytestmark = pytest.mark.filterwarnings("ignore:the fit ended")

X, Y = blobs()


def assert_same_weights(first, second):
    np.testing.assert_array_equal(first.get_parameters(), second.get_parameters())


def test_digits_are_learned(nn, dtype):
    x, y = load_digits(return_X_y=True)
    net = classifier(nn, [64, 64, 10], dtype=dtype)
    net.fit(x[::2] / 16, y[::2], optimizer=nn.Adam(0.01), epochs=20, batch_size=32)
    assert (net.predict(x[1::2] / 16) == y[1::2]).mean() > 0.94


def test_full_batch_descent_finds_the_least_squares_line(nn, rng):
    x, y = rng.normal(size=(50, 3)), rng.normal(size=50)
    net = nn.Network([nn.Dense(3, 1)], dtype="float64", seed=0)
    net.fit(x, y, optimizer=nn.SGD(0.5), epochs=200, batch_size=None)
    np.testing.assert_allclose(net.get_parameters(), np.linalg.lstsq(np.c_[x, np.ones(50)], y)[0], atol=1e-10)


def test_quantiles_and_variances_are_learned(nn, rng):
    x, y = np.zeros(4000), rng.normal(1, 2, 4000)
    nets = [nn.Network([nn.Dense(1, 2)], loss, seed=0) for loss in (nn.Quantile([0.1, 0.9]), "gaussian")]
    for net in nets:
        net.fit(x, y, optimizer=nn.Adam(nn.CosineDecay(0.1, 10)))
    assert nets[0].predict([0])[0] == pytest.approx(np.quantile(y, [0.1, 0.9]), abs=0.05)
    assert nets[1].forward([0])[0] == pytest.approx([y.mean(), np.log(y.var())], abs=0.05)


@pytest.mark.parametrize("pass_again", [False, True])
def test_three_epochs_and_two_equal_five(nn, pass_again):
    whole, split = (classifier(nn, dropout=0.2) for _ in range(2))
    optimizer, options = nn.Adam(nn.OneCycle(0.05, 5)), {"batch_size": 32, "validation": 0.2}
    history = whole.fit(X, Y, optimizer=optimizer, epochs=5, **options)
    split.fit(X, Y, optimizer=optimizer, epochs=3, **options)
    rest = split.fit(X, Y, optimizer=optimizer if pass_again else None, epochs=2, **options)
    assert_same_weights(whole, split)
    assert rest.validation_loss == history.validation_loss[3:]


def test_a_new_optimizer_starts_afresh(nn):
    net, fresh = classifier(nn), classifier(nn)
    net.fit(X, Y, epochs=2)
    fresh.set_parameters(net.get_parameters())
    for each in (net, fresh):
        each.fit(X, Y, optimizer=nn.Adam(), epochs=2, shuffle=False)
    assert_same_weights(net, fresh)


def test_changed_settings_take_effect_or_raise(nn):
    net = classifier(nn, dropout=0.1)
    net.fit(X, Y, epochs=1)
    before = net.get_parameters()
    net.optimizer.learning_rate = 0
    assert net.fit(X, Y, epochs=1).learning_rate == [0]
    np.testing.assert_array_equal(net.get_parameters(), before)
    for owner, name in [
        (net, "loss"),
        (net, "layers"),
        (net, "dtype"),
        (net.layers[2], "rate"),
        (net.loss, "label_smoothing"),
    ]:
        with pytest.raises(AttributeError):
            setattr(owner, name, 0.5)
    with pytest.raises(ValueError, match="beta1"):
        net.optimizer.beta1 = 2


@pytest.mark.parametrize("norm", ["LayerNorm", "BatchNorm"])
@pytest.mark.parametrize("frozen", [0, 1, 3])
def test_a_frozen_layer_stays_as_it_is(nn, norm, frozen):
    net = nn.Network([nn.Dense(5, 8), getattr(nn, norm)(8), nn.ReLU(), nn.Dense(8, 3)], "cross_entropy", seed=0)
    net.fit(X, Y, optimizer=nn.AdamW(0.01, l2=0.1), epochs=1)
    net.layers[frozen].frozen = True

    def snapshot():
        return [
            b"".join(each.tobytes() for each in (layer.parameters | layer.buffers).values()) for layer in net.layers
        ]

    before = snapshot()
    net.fit(X, Y, epochs=1)
    assert [a == b for a, b in zip(before, snapshot(), strict=True)] == [index in (frozen, 2) for index in range(4)]
    start = [0, 48, None, 64][frozen]
    assert not net.loss_and_gradient(X, Y)[1][start : start + 16].any()


def test_schedules_move_within_an_epoch_and_functions_between(nn):
    def bias_after(rate):
        net = nn.Network([nn.Dense(1, 1, init="zeros")], "absolute", dtype="float64")
        net.fit(np.zeros(8), np.full(8, 100), optimizer=nn.SGD(rate), epochs=2, batch_size=4)
        return net.layers[0].bias[0]

    assert bias_after(nn.ExponentialDecay(1, 0.25)) == pytest.approx(1 + 0.5 + 0.25 + 0.125)
    assert bias_after(nn.CosineDecay(1, epochs=2, warmup=1)) == pytest.approx(0 + 0.5 + 1 + 0.5)
    assert bias_after(lambda epoch: [1, 10][epoch]) == 22


def test_a_plateau_cuts_the_rate(nn):
    optimizer = nn.SGD(nn.ReduceOnPlateau(1e-3, factor=0.5, patience=1, min_delta=1))
    assert classifier(nn).fit(X, Y, optimizer=optimizer, epochs=6).learning_rate == [1e-3] * 3 + [5e-4] * 2 + [2.5e-4]


def test_weights_act_as_repeated_rows(nn, rng):
    counts, net = rng.integers(4, size=len(Y)), classifier(nn, dtype="float64")
    repeated = net.loss_and_gradient(X.repeat(counts, axis=0), Y.repeat(counts))[1]
    np.testing.assert_allclose(net.loss_and_gradient(X, Y, sample_weight=1e-60 * counts)[1], repeated, atol=1e-14)
    balanced = net.evaluate(X, Y, sample_weight=compute_sample_weight("balanced", Y))
    assert net.evaluate(X, Y, class_weight="balanced") == pytest.approx(balanced)


def test_class_weights_count_in_batches_of_one(nn):
    net = nn.Network([nn.Dense(1, 1, init="zeros")], "binary_cross_entropy", seed=0)
    net.fit(np.zeros(200), np.arange(200) % 2, class_weight={1: 9}, batch_size=1, optimizer=nn.SGD(0.02), epochs=5)
    assert net.predict_proba([0])[0, 1] == pytest.approx(0.9, abs=0.03)


def test_a_batch_of_zero_weights_is_harmless(nn):
    net = classifier(nn)
    history = net.fit(X, Y, sample_weight=np.arange(200) >= 100, batch_size=50, shuffle=False, epochs=2)
    assert np.isfinite([*history.loss, *net.get_parameters()]).all()


def test_early_stopping_restores_the_best_and_starts_again(nn, rng):
    x, y = rng.normal(size=(120, 5)), rng.integers(3, size=120)
    net = nn.Network([nn.Dense(5, 60), nn.BatchNorm(60), nn.ReLU(), nn.Dense(60, 3)], "cross_entropy", seed=0)
    options = {"validation": (x[60:], y[60:]), "patience": 4, "epochs": 300}
    for optimizer in (nn.Adam(0.01), None):
        history = net.fit(x[:60], y[:60], optimizer=optimizer, **options)
        assert history.stopped_early
        assert len(history) == history.best_epoch + 5
        assert net.evaluate(x[60:], y[60:]) == min(history.validation_loss)


def test_early_stopping_watches_the_loss_so_rare_positives_are_learned(nn, rng):
    y = rng.random(2000) < 0.05
    x = rng.normal(size=(2000, 4)) + 0.6 * y[:, None]
    net = nn.Network.from_sizes([4, 16, 1], loss="binary_cross_entropy", seed=0)
    history = net.fit(x, y, validation=0.2, patience=5, epochs=100)
    assert history.best_epoch > 10
    assert metrics.roc_auc_score(y, net.predict_proba(x)[:, 1]) > 0.7


def test_metrics_are_recorded_and_watched(nn, rng):
    held, weights = blobs(seed=1), rng.random(200)
    net = classifier(nn)
    history = net.fit(X, Y, validation=(*held, weights), metric="accuracy", patience=3, epochs=8)
    assert metrics.accuracy_score(held[1], net.predict(held[0]), sample_weight=weights) == pytest.approx(
        max(history.metric)
    )
    scores = iter([1, 3, 2, 3, 2, 9])
    history = net.fit(X, Y, validation=0.2, metric=lambda net, x, y: next(scores), patience=3)
    assert (history.metric, history.best_epoch) == ([1, 3, 2, 3, 2], 1)
    net = nn.Network.from_sizes([5, 2], seed=0)
    history = net.fit(X, X[:, :2], validation=(held[0], held[0][:, :2]), metric="r2", epochs=1)
    assert history.metric[0] == pytest.approx(metrics.r2_score(held[0][:, :2], net.predict(held[0])), rel=1e-5)


def test_a_held_out_fraction_is_stratified_and_spares_lone_rows():
    classes = np.repeat([0, 1, 2], [900, 99, 1])
    kept, held = holdout_split(1000, 0.2, classes, 0)
    assert sorted([*kept, *held]) == list(range(1000))
    assert np.bincount(classes[held], minlength=3).tolist() == [180, 20, 0]


def test_held_out_rows_are_not_trained_on(nn):
    kept, held = holdout_split(200, 0.25, Y, 0)
    net, twin = classifier(nn), classifier(nn)
    first = net.fit(X, Y, validation=0.25, epochs=2)
    assert twin.fit(X[kept], Y[kept], validation=(X[held], Y[held]), epochs=2) == first


def test_callbacks_see_each_epoch_and_can_stop(nn):
    seen = []
    callbacks = [lambda net, history: seen.append(net.evaluate(X, Y)), lambda net, history: len(history) == 3]
    history = classifier(nn).fit(X, Y, validation=(X, Y), callbacks=callbacks)
    assert history.stopped_early
    assert seen == history.validation_loss
    assert len(seen) == 3


def test_gradient_norms_are_those_of_each_layer(nn):
    net = classifier(nn)
    gradient = net.loss_and_gradient(X, Y)[1]
    norms = net.fit(X, Y, epochs=1, batch_size=None, gradient_norms=True).gradient_norms
    expected = {"0: Dense": gradient[:72], "2: Dense": gradient[72:]}
    assert norms == {name: [pytest.approx(np.linalg.norm(part), rel=1e-5)] for name, part in expected.items()}


def test_a_history_plots_itself():
    matplotlib.use("agg")
    history = classifier(mlp_fast).fit(X, Y, validation=0.2, metric="accuracy", patience=9, gradient_norms=True)
    axes = history.plot().axes
    assert [axis.get_title() for axis in axes] == ["loss", "metric", "gradient norm"]
    assert list(axes[0].lines[1].get_ydata()) == history.validation_loss


@pytest.mark.parametrize(
    ("quiet_seconds", "terminal", "wanted", "shown"),
    [(0, True, True, True), (0, False, True, False), (0, True, False, False), (60, True, True, False)],
)
def test_the_progress_bar_shows_only_for_long_fits_on_a_terminal(monkeypatch, quiet_seconds, terminal, wanted, shown):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "QUIET_SECONDS", quiet_seconds)
    classifier(mlp_fast).fit(X, Y, epochs=4, progress=wanted)
    assert ("4/4" in stream.getvalue()) if shown else not stream.getvalue()


@pytest.mark.parametrize("as_function", [False, True])
def test_an_iterable_of_batches_trains_like_its_rows(nn, as_function):
    batches = [(X[start : start + 50], Y[start : start + 50]) for start in range(0, 200, 50)]
    net, twin = classifier(nn, dropout=0.1), classifier(nn, dropout=0.1)
    rate = 0.01 if as_function else nn.CosineDecay(0.01, 3)
    history = net.fit((lambda: iter(batches)) if as_function else batches, optimizer=nn.Adam(rate), epochs=3)
    assert history.loss == pytest.approx(
        twin.fit(X, Y, optimizer=nn.Adam(rate), epochs=3, batch_size=50, shuffle=False).loss
    )
    assert_same_weights(net, twin)


def test_misused_iterables_are_named(nn):
    net = classifier(nn)
    with pytest.raises(ValueError, match="lasts for one epoch"):
        net.fit(iter([(X, Y)]), epochs=2)
    with pytest.raises(ValueError, match="no batches"):
        net.fit([])
    with pytest.raises(TypeError, match="fit needs y"):
        net.fit(X)
    with pytest.raises(ValueError, match=r"batch 1 y\["):
        net.fit([(X, Y), (X, Y + 5)])


def test_many_small_fits_leak_nothing():
    net = classifier(mlp_fast)

    def memory_after(fits):
        for _ in range(fits):
            net.fit(X[:8], Y[:8], epochs=1)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        assert -memory_after(100) + memory_after(2000) < 4000
    finally:
        tracemalloc.stop()


def test_a_step_allocates_nothing():
    def allocated(batch_size):
        net = classifier(mlp_fast)
        net.fit(X, Y, epochs=1, batch_size=batch_size)
        tracemalloc.start()
        net.fit(X, Y, epochs=1, batch_size=batch_size)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert allocated(1) - allocated(50) < 200 * 24  # a rate and a loss for each step


def test_a_useless_fit_warns_and_a_good_one_does_not(nn):
    with pytest.warns(nn.FitWarning, match="predicting a constant.*scaling.*learning rate") as caught:
        nn.Network.from_sizes([5, 12, 1], seed=0).fit(1e4 * X, Y, epochs=3)
    assert caught[0].filename == __file__
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        classifier(nn).fit(X, Y, epochs=100)
        classifier(nn).fit(X, Y, epochs=2)
