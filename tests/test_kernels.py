"""Every instruction set and dtype, around every tile and block edge."""

import ctypes
import itertools
import mmap

import numpy as np
import pytest
from helpers import (
    EAGER_THREADS,
    LAYERS,
    LOSSES,
    OPTIMIZERS,
    PLANS,
    around,
    assert_close,
    inputs_for,
    targets_for,
    tuned,
)
from scipy import sparse

import mlp_fast
from mlp_fast import reference
from mlp_fast._engines import native

pytestmark = [pytest.mark.usefixtures("isa"), pytest.mark.filterwarnings("ignore::mlp_fast.FitWarning")]

EDGES = [*range(1, 12), 15, 16, 17, 23, 24, 25, 31, 32, 33, 47, 48, 49, 63, 64, 65, 80, 97, 129, 200]
MARK = 12345.0


def fenced(array, at_end):
    """A copy that touches an unreadable page, so that a stray read is a crash."""
    page = mmap.PAGESIZE
    size = -(-array.nbytes // page) * page
    whole = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
    for offset in (0, size + page):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(whole.ctypes.data + offset), ctypes.c_size_t(page), 0) == 0
    start = page + (size - array.nbytes) * at_end
    copy = whole[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def with_margins(size, dtype):
    whole = np.full(size + 64, MARK, dtype)
    return whole, whole[32:-32]


def poison(program):
    """Scratch memory may hold anything between calls."""
    for scratch in program.spare:
        scratch.block[:] = np.nan


def edge_shapes():
    rng = np.random.default_rng(0)
    for axis, size, _ in itertools.product(range(3), EDGES, range(2)):
        shape = rng.choice(EDGES, 3).tolist()
        shape[axis] = size
        yield shape


@pytest.mark.usefixtures("plan")
def test_the_three_products_are_exact_on_small_integers(dtype, rng):
    for number, (rows, inputs, outputs) in enumerate(edge_shapes()):
        x, dy, weight, bias = (
            rng.integers(-3, 4, shape) for shape in [(rows, inputs), (rows, outputs), (outputs, inputs), outputs]
        )
        size = weight.size + outputs
        parameters = fenced(np.concatenate([weight.ravel(), bias, np.full(16, np.nan)]).astype(dtype), True)
        ops = reference.Network([reference.Dense(inputs, outputs)]).program.ops
        program = native.kernels(dtype).Program(ops, parameters, 0, size)
        program.threads = 1 + number % 3
        dataset = (fenced(x.astype(dtype), number % 2), fenced(dy.astype(dtype), number % 2), None, None)
        (gradient_margins, gradient), (dx_margins, dx) = with_margins(size, dtype), with_margins(x.size, dtype)
        for _ in range(2):
            poison(program)
            program.gradient(dataset, None, b"\1", gradient, dx, None)
        poison(program)
        np.testing.assert_array_equal(program.predict(native.head_code("scores"), dataset[0]), x @ weight.T + bias)
        np.testing.assert_array_equal(dx.reshape(x.shape), dy @ weight)
        np.testing.assert_array_equal(gradient, np.concatenate([(dy.T @ x).ravel(), dy.sum(axis=0)]))
        for margins in (gradient_margins, dx_margins):
            assert (margins[:32] == MARK).all()
            assert (margins[-32:] == MARK).all()


@pytest.mark.usefixtures("plan")
@pytest.mark.parametrize("shift", [-30, 0, 30], ids=["mostly zeros", "half", "few zeros"])
def test_products_that_skip_zeros_are_exact_on_small_integers(dtype, rng, shift):
    for number, (rows, first, second) in enumerate(itertools.islice(edge_shapes(), 0, None, 4)):
        nets = [
            nn.Network.from_sizes([first, second + 40, first + 40, 2], dtype=dtype, n_threads=1 + number % 3)
            for nn in (mlp_fast, reference)
        ]
        parameters = rng.integers(-1, 2, nets[0].n_parameters)
        for net in nets:
            net.set_parameters(parameters)
            for layer in net.layers[:4:2]:
                layer.bias += shift // 3
        x = rng.integers(-1, 2, (1 << rows.bit_length() - 1, first)).astype(dtype)  # so that a mean is exact
        y = nets[1].forward(x) + rng.integers(-1, 2, (len(x), 2))
        nets[0].loss_and_gradient(x, y)
        poison(nets[0]._engine.whole.program)
        np.testing.assert_array_equal(*(net.loss_and_gradient(x, y)[1] for net in nets))
        x = rng.integers(-1, 2, (rows, first)).astype(dtype)
        np.testing.assert_array_equal(*(net.forward(x) for net in nets))
        np.testing.assert_array_equal(*(net.input_gradient(x, 1) for net in nets))


@pytest.mark.parametrize("width", [1, 15, 16, 37, 150])
def test_batch_norm_matches_the_reference(dtype, rng, width):
    x, dy = (fenced(rng.normal(3, 2, (21, width)).astype(dtype), True) for _ in range(2))
    weight, results = rng.normal(size=width), []
    for nn in (mlp_fast, reference):
        layer = nn.BatchNorm(width, dtype=dtype)
        layer.weight = layer.bias = weight
        y, dx = layer.forward(x, training=True), layer.backward(dy)
        results.append(np.vstack([y, dx, *layer.gradients.values(), *layer.buffers.values()]))
    assert_close(*results, dtype)


@pytest.mark.parametrize("rows", [0, 1, 2, 3, 8, 9, 1000, 4097])
def test_the_shuffle_is_numpys(rows):
    ours, theirs, order = np.random.default_rng(rows), np.random.default_rng(rows), np.arange(rows)
    native.kernels("float32").shuffle(ours.bit_generator, order)
    np.testing.assert_array_equal(order, theirs.permutation(rows))
    assert ours.random() == theirs.random()


class Identity(mlp_fast.Layer):
    def forward(self, x, training=False):
        return x

    def backward(self, dy):
        return dy


def mixed_layers(nn):
    return [
        nn.Dropout(0.1),
        nn.Dense(19, 70),
        nn.ReLU(),
        nn.Dense(70, 70),
        nn.ReLU(),
        nn.Dense(70, 33),
        nn.LayerNorm(33),
        nn.GELU(),
        nn.Dropout(0.3),
        nn.Dense(33, 40),
        nn.ReLU(),
        nn.Tanh(),
        nn.PiecewiseLinear([[-0.5, 0.2, 0.3, 0.9][: 2 + column % 3] for column in range(40)]),
        nn.Dense(79, 17),
        nn.ReLU(),
        nn.Dropout(0.2),
        nn.Dense(17, 6),
        nn.SiLU(),
    ]


def pair(layers, loss, dtype, **options):
    return [nn.Network(layers(nn), loss, dtype=dtype, seed=1, **options) for nn in (mlp_fast, reference)]


@pytest.mark.usefixtures("plan")
@pytest.mark.parametrize("rows", [1, 2, 5, 7, 17, 40, 64, 65, 200, 300])
def test_passes_match_the_reference(dtype, rng, rows):
    fast, plain = pair(mixed_layers, "cross_entropy", dtype)
    x, y = fenced(rng.normal(size=(rows, 19)).astype(dtype), True), rng.integers(6, size=rows)
    fast.loss_and_gradient(x, y)
    for call in (
        lambda net: net.forward(x),
        lambda net: net.predict_proba(x),
        lambda net: net.predict(x),
        lambda net: net.evaluate(x, y),
        lambda net: net.loss_and_gradient(x, y)[1],
        lambda net: net.input_gradient(x, y),
        lambda net: np.hstack(net.activations(x)),
    ):
        poison(fast._engine.whole.program)
        assert_close(call(fast), call(plain), dtype)


@pytest.mark.usefixtures("plan")
@pytest.mark.parametrize("batch", [1, 5, 32, 100, 170, None])
@pytest.mark.parametrize("clip_norm", [None, 0.5])
def test_training_tracks_the_reference_with_the_same_bits_for_any_team(dtype, rng, batch, clip_norm):
    rows = 230 if batch is None or batch > 5 else 13
    x, y, weights = rng.normal(size=(rows, 19)), rng.integers(6, size=rows), rng.random(rows)

    def train(nn, threads):
        net = nn.Network(mixed_layers(nn), "cross_entropy", dtype=dtype, seed=1, n_threads=threads)
        optimizer = OPTIMIZERS["momentum"](l2=0.01, clip_norm=clip_norm)
        history = net.fit(x, y, optimizer=optimizer, epochs=2, batch_size=batch, sample_weight=weights)
        return np.concatenate([net.get_parameters(), history.loss, net.forward(x).ravel(), [net.evaluate(x, y)]])

    serial = train(mlp_fast, 1)
    assert_close(serial, train(reference, 1), dtype, slack=10)
    for threads in (2, 3, 8):
        np.testing.assert_array_equal(train(mlp_fast, threads), serial)


@pytest.mark.parametrize("name", LOSSES)
def test_losses_match_the_reference(dtype, rng, name):
    fast, plain = pair(lambda nn: [nn.Dense(4, 6)], LOSSES[name], dtype)
    x, y, weights = rng.normal(size=(75, 4)), targets_for(name, rng, 75), rng.random(75)
    for found, expected in zip(
        *(net.loss_and_gradient(x, y, sample_weight=weights) for net in (fast, plain)), strict=True
    ):
        assert_close(found, expected, dtype)


@pytest.mark.usefixtures("plan")
@pytest.mark.parametrize(
    ("name", "outputs"), [*((name, 6) for name in LOSSES), ("binary", 1), ("mse", 1), ("gaussian", 2)]
)
def test_predictions_match_the_reference_in_value_shape_and_type(dtype, rng, name, outputs):
    fast, plain = pair(lambda nn: [nn.Dense(4, outputs)], LOSSES[name], dtype, n_threads=3)
    calls = ["predict", "predict_proba"] if fast.loss.classifies else ["predict"]
    for call, shape in itertools.product(calls, [(4,), (0, 4), (1, 4), (50, 4), (75, 4)]):
        x = rng.integers(-3, 4, shape) if shape == (1, 4) else rng.normal(size=shape)
        found, expected = getattr(fast, call)(x), getattr(plain, call)(x)
        assert (type(found), found.shape, found.dtype) == (type(expected), expected.shape, expected.dtype)
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.usefixtures("plan")
@pytest.mark.parametrize("rows", [1, 40, 70])
def test_running_statistics_are_read_at_each_call(dtype, rng, rows):
    def layers(nn):
        return [nn.BatchNorm(9), nn.Dense(9, 37), nn.BatchNorm(37), nn.ReLU(), nn.Dense(37, 70), nn.BatchNorm(70)]

    nets, x = pair(layers, "mse", dtype, n_threads=2), rng.normal(size=(rows, 9))
    for _ in range(2):
        for twins in zip(*(net.layers for net in nets), strict=True):
            for name, array in twins[0].buffers.items():
                twins[1].buffers[name] = array[:] = rng.random(array.shape) + 0.5
                twins[0].weight = twins[1].weight = rng.normal(size=array.shape)
        assert_close(*(net.forward(x) for net in nets), dtype)
        assert_close(*(np.hstack(net.activations(x)) for net in nets), dtype)


@pytest.mark.usefixtures("plan")
@pytest.mark.parametrize("rows", [24, 64, 150])
def test_inputs_with_many_zeros_are_exact_on_small_integers(dtype, rng, rows):
    nets = pair(lambda nn: [nn.Dense(150, 130), nn.ReLU(), nn.Dense(130, 2)], "mse", dtype, n_threads=2)
    parameters = rng.integers(-1, 2, nets[0].n_parameters)
    for net in nets:
        net.set_parameters(parameters)
    x = fenced(rng.choice([0, 1, -2], (rows, 150), p=[0.8, 0.1, 0.1]).astype(dtype), True)
    np.testing.assert_array_equal(*(net.forward(x) for net in nets))
    np.testing.assert_array_equal(*(net.input_gradient(x, 0) for net in nets))
    x = x[: 1 << rows.bit_length() - 1]  # so that a mean is exact
    y = nets[1].forward(x) + rng.integers(-1, 2, (len(x), 2))
    np.testing.assert_array_equal(*(net.loss_and_gradient(x, y)[1] for net in nets))
    x[-1, -1] = np.nan
    with pytest.raises(ValueError, match="149] is nan"):
        nets[0].forward(x)


@pytest.mark.parametrize("shard_parameters", [0, 50_000])
@pytest.mark.parametrize("clip_norm", [None, 0.5])
@pytest.mark.parametrize("batch", [60, 128, 200, 256, 410, 550, 1500])
def test_teams_that_divide_a_batch_in_other_ways_give_the_same_bits(dtype, rng, batch, clip_norm, shard_parameters):
    x, y, weights = rng.normal(size=(1700, 30)), rng.integers(40, size=1700), rng.random(1700)

    def train(nn, threads):
        net = nn.Network.from_sizes([30, 100, 40], "tanh", "cross_entropy", dtype=dtype, seed=0, n_threads=threads)
        optimizer = OPTIMIZERS["momentum"](l2=0.1, clip_norm=clip_norm, convention="sklearn")
        history = net.fit(x, y, optimizer=optimizer, epochs=1, batch_size=batch, sample_weight=weights)
        gradient = net.loss_and_gradient(x[:batch], y[:batch])[1]
        return np.concatenate([net.get_parameters(), history.loss, gradient, net.predict_proba(x[:50]).ravel()])

    with tuned(dtype, **EAGER_THREADS, shared_work=1, shard_parameters=shard_parameters):
        serial = train(mlp_fast, 1)
        for threads in (2, 3, 4, 16):
            np.testing.assert_array_equal(train(mlp_fast, threads), serial)
    assert_close(serial, train(reference, 1), dtype, slack=10)


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize(("rows", "width"), [(1, 35), (40, 1), (40, 35), (150, 70)])
def test_every_layer_matches_the_reference_with_the_same_bits_for_any_team(dtype, rng, name, rows, width):
    x, y = inputs_for(name, 2 * rng.normal(size=(rows, 5))), rng.integers(3, size=rows)

    def results(nn, threads):
        net = around(nn, name, width, dtype=dtype, n_threads=threads)
        parts = [net.forward(x), net.loss_and_gradient(x, y)[1], net.input_gradient(x, y)]
        parts += [net.fit(x, y, optimizer=nn.SGD(0.1), epochs=2).loss, net.get_parameters()]
        return np.concatenate(parts, axis=None)

    with tuned(dtype, **PLANS["shared"]):
        serial = results(mlp_fast, 1)
        np.testing.assert_array_equal(results(mlp_fast, 3), serial)
    assert_close(serial, results(reference, 1), dtype, slack=10)


@pytest.mark.usefixtures("plan")
@pytest.mark.parametrize("rows", [3, 40, 90, 600])
def test_segments_around_a_layer_in_python_give_what_the_whole_program_gives(dtype, rng, rows):
    x, y = rng.normal(size=(rows, 19)), rng.integers(6, size=rows)

    def results(cuts, threads):
        layers = mixed_layers(mlp_fast)
        for index, layer in enumerate(layers):
            if isinstance(layer, mlp_fast.Dropout):
                layers[index] = mlp_fast.Dropout(layer.rate, seed=index)
        for cut in cuts:
            layers.insert(cut, Identity())
        net = mlp_fast.Network(layers, "cross_entropy", dtype=dtype, seed=1, n_threads=threads)
        net.set_parameters(np.random.default_rng(0).normal(0, 0.2, net.n_parameters))
        parts = [net.fit(x, y, optimizer=OPTIMIZERS["momentum"](l2=0.01), epochs=2, batch_size=None).loss]
        return np.concatenate([*parts, net.get_parameters(), net.input_gradient(x, y), net.forward(x)], axis=None)

    for cuts in ([18], [11, 5], [14, 2, 1]):
        serial = results(cuts, 1)
        assert_close(serial, results([], 1), dtype, slack=10)
        np.testing.assert_array_equal(results(cuts, 3), serial)


@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.parametrize(
    "extras",
    [{}, {"l1": 0.01, "l2": 0.1, "weight_decay": 0.1}, {"l2": 0.5, "convention": "sklearn"}],
    ids=["bare", "penalised", "sklearn"],
)
def test_optimizers_match_the_reference(dtype, rng, name, extras):
    x, y = rng.normal(size=(90, 7)), rng.normal(size=(90, 3))
    nets = [nn.Network.from_sizes([7, 21, 3], "tanh", dtype=dtype, seed=0) for nn in (mlp_fast, reference)]
    options = {"epochs": 3, "batch_size": 40, "sample_weight": rng.random(90)}
    histories = [net.fit(x, y, optimizer=OPTIMIZERS[name](**extras), **options) for net in nets]
    assert_close(*(each.loss + each.penalty for each in histories), dtype)
    assert_close(*(net.get_parameters() for net in nets), dtype)


@pytest.mark.usefixtures("plan")
@pytest.mark.parametrize("hidden", [[], [3], [37], [150, 9]])
def test_sparse_rows_give_what_their_dense_copy_gives(dtype, rng, hidden):
    x, y = sparse.random_array((150, 300), density=0.03, format="csr", rng=rng), rng.integers(4, size=150)

    def results(rows, threads):
        net = mlp_fast.Network.from_sizes(
            [300, *hidden, 4], loss="cross_entropy", dtype=dtype, seed=0, n_threads=threads
        )
        net.fit(rows, y, optimizer=OPTIMIZERS["adam"](l2=0.01), epochs=2, batch_size=70, validation=0.1)
        net.fit(rows, y, epochs=1, batch_size=None)
        parts = net.get_parameters(), net.loss_and_gradient(rows, y)[1], net.forward(rows), net.forward(rows[:1])
        return np.concatenate([part.ravel() for part in parts])

    serial = results(x, 1)
    assert_close(serial, results(x.toarray(), 1), dtype, slack=10)
    np.testing.assert_array_equal(results(x, 3), serial)


@pytest.mark.parametrize("size", [0, 1, 15, 16, 17, 100])
def test_a_lone_activation_stays_inside_its_arrays(dtype, rng, size):
    x = fenced(rng.normal(size=size).astype(dtype), True)
    (value_margins, values), (slope_margins, slopes) = with_margins(size, dtype), with_margins(size, dtype)
    with tuned(dtype, **PLANS["shared"]):
        native.kernels(dtype).activate_array("tanh", 0, x, values, slopes, 3)
    assert_close(values, np.tanh(x), dtype)
    assert_close(slopes, 1 - np.tanh(x) ** 2, dtype)
    assert (value_margins == MARK).sum() == (slope_margins == MARK).sum() == 64


def test_dropout_masks_are_those_of_the_reference(dtype):
    ones = np.ones((150, 37), dtype)
    fast, plain = mlp_fast.Dropout(0.3, seed=2**40 + 5), reference.Dropout(0.3, seed=2**40 + 5)
    for _ in range(3):
        np.testing.assert_array_equal(fast.forward(ones, training=True), plain.forward(ones, training=True))


@pytest.mark.parametrize(
    ("name", "batch", "way", "threads"),
    [
        ("default", 100, "sharded_gradient", 1),
        ("shared", 100, "shared_gradient_and_update", 3),
        ("switching", 100, "sharded_gradient", 2),
        ("small-blocks", 230, "shared_gradient", 3),
        ("shards", 230, "sharded_gradient", 2),
    ],
)
def test_the_settings_of_these_tests_lead_where_they_are_meant_to(dtype, rng, name, batch, way, threads):
    if threads > 1 and not mlp_fast.info()["openmp"]:
        pytest.skip("needs OpenMP")
    net = mlp_fast.Network(mixed_layers(mlp_fast), "cross_entropy", dtype=dtype, n_threads=threads)
    with tuned(dtype, **PLANS[name]):
        plan = net.plan(rng.normal(size=(batch, 19)), rng.integers(6, size=batch))
    assert way in plan.kernels
    assert plan.runs[0].threads == threads
