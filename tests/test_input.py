"""Data as users hold it gives the result of its plain copy, or an error that names the cause."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from helpers import blobs, classifier
from scipy import sparse

import mlp_fast

pytestmark = pytest.mark.filterwarnings("ignore:the fit ended")

X, Y = blobs(150)
X = np.abs(X.round())


def read_only(x, path):
    x = x.copy()
    x.flags.writeable = False
    return x


def mapped(x, path):
    np.save(path / "x.npy", x)
    return np.load(path / "x.npy", mmap_mode="r")


def misaligned(x, path):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


FORMS = {
    "read-only": read_only,
    "mapped": mapped,
    "mapped-uint8": lambda x, path: mapped(x.astype(np.uint8), path),
    "mapped-float64-fortran": lambda x, path: mapped(np.asfortranarray(x, np.float64), path),
    "misaligned": misaligned,
    "fortran": lambda x, path: np.asfortranarray(x),
    "fortran-float64": lambda x, path: np.asfortranarray(x, np.float64),
    "row-strided": lambda x, path: np.repeat(x, 2, axis=0)[::2],
    "column-strided": lambda x, path: np.repeat(x, 3, axis=1)[:, ::3],
    "reversed-rows": lambda x, path: x[::-1].copy()[::-1],
    "reversed-columns": lambda x, path: x[:, ::-1].astype(np.float64)[:, ::-1],
    "list": lambda x, path: x.tolist(),
    "masked": lambda x, path: np.ma.array(x),
    "frame": lambda x, path: pd.DataFrame(x),
    "mixed-frame": lambda x, path: pd.DataFrame(x).astype({0: "Int64", 1: "uint8", 2: "Float64"}),
    **{kind: lambda x, path, kind=kind: x.astype(kind) for kind in ("f2", "f8", "g", ">f4", "i1", "u8", "O")},
}


def outcome(nn, x, y, dtype="float32"):
    net = classifier(nn, dtype=dtype)
    history = net.fit(x, y, epochs=2, batch_size=32, validation=0.2)
    parts = net.get_parameters(), history.validation_loss, net.forward(x), net.predict(x), net.predict_proba(x)
    return np.concatenate([np.ravel(part) for part in (*parts, net.loss_and_gradient(x, y)[1])])


@pytest.mark.parametrize("form", FORMS)
def test_any_form_of_x_acts_as_its_plain_copy(nn, dtype, form, tmp_path):
    np.testing.assert_array_equal(outcome(nn, FORMS[form](X, tmp_path), Y, dtype), outcome(nn, X, Y, dtype))


@pytest.mark.parametrize("y", [Y[:, None], Y.tolist(), Y.astype("f4"), Y.astype("u1"), pd.Series(Y), pd.DataFrame(Y)])
def test_any_form_of_y_acts_as_its_plain_copy(nn, y):
    np.testing.assert_array_equal(outcome(nn, X, y), outcome(nn, X, Y))


def test_one_hot_rows_act_as_indices(nn):
    np.testing.assert_array_equal(outcome(nn, X, np.eye(3, dtype=bool)[Y]), outcome(nn, X, Y))


def test_flat_and_column_targets_give_the_same_weights(nn):
    nets = [nn.Network.from_sizes([5, 4, 1], seed=0) for _ in range(2)]
    for net, y in zip(nets, (X[:, 0], X[:, :1]), strict=True):
        net.fit(X, y, epochs=2)
    np.testing.assert_array_equal(*(net.get_parameters() for net in nets))


def test_flat_x_is_one_sample_or_one_column(nn):
    assert classifier(nn).forward(X[0]).shape == classifier(nn).predict_proba(X[0].tolist()).shape == (3,)
    net = nn.Network.from_sizes([1, 4, 2], seed=0)
    for rows in (1, 7):
        np.testing.assert_array_equal(net.forward(X[:rows, 0]), net.forward(X[:rows, :1]))


def test_no_rows_give_no_predictions(nn):
    for x in (X[:0], X[:0].astype(int), sparse.csr_array(X[:0])):
        assert classifier(nn).forward(x).shape == (0, 3)
        assert classifier(nn).predict(x).shape == (0,)


def duplicated_and_unsorted(x):
    rows, columns = x.shape
    return sparse.csr_array(
        (
            np.tile(x[:, ::-1] / 2, 2).ravel(),
            np.tile(np.arange(columns)[::-1], 2 * rows),
            np.arange(rows + 1) * 2 * columns,
        )
    )


@pytest.mark.parametrize(
    "form",
    [
        sparse.csr_array,
        sparse.csr_matrix,
        sparse.csc_array,
        sparse.coo_matrix,
        sparse.lil_array,
        sparse.dok_array,
        duplicated_and_unsorted,
        lambda x: sparse.csr_array(x.astype(int)),
    ],
)
def test_sparse_formats(nn, form):
    x = form(X)
    stored = x.nnz
    np.testing.assert_allclose(outcome(nn, x, Y), outcome(nn, X, Y), atol=1e-5)
    assert x.nnz == stored


def spoiled(array, place, value, dtype=np.float64):
    array = array.astype(dtype)
    array[place] = value
    return array


def broken_sparse(attribute, index, value):
    x = sparse.csr_array(X)
    getattr(x, attribute)[index] = value
    return x


BAD_X = [
    (spoiled(X, (140, 2), np.nan), ValueError, r"x\[140, 2\] is nan"),
    (spoiled(X, (3, 4), -np.inf, np.float32), ValueError, r"x\[3, 4\] is -inf"),
    (spoiled(X, (7, 0), 1e39), ValueError, r"x\[7, 0\] is 1e\+39, which is not a finite float32"),
    (spoiled(X, (7, 1), None, object), ValueError, r"x\[7, 1\] is None"),
    (spoiled(X, (7, 1), "1.5", object), ValueError, r"x\[7, 1\] is '1.5'"),
    (pd.DataFrame(spoiled(X, (9, 1), np.nan)).astype({1: "Int64"}), ValueError, r"x\[9, 1\]"),
    (np.ma.masked_invalid(spoiled(X, (5, 1), np.nan)), ValueError, r"x\[5, 1\].*masked"),
    (sparse.csr_array(spoiled(X, (8, 3), np.nan)), ValueError, r"x\[8, 3\] is nan"),
    (broken_sparse("indices", 4, 5), ValueError, "not a valid sparse matrix"),
    (broken_sparse("indices", 4, -1), ValueError, "not a valid sparse matrix"),
    (broken_sparse("indptr", -1, 10**6), ValueError, "not a valid sparse matrix"),
    (broken_sparse("indptr", 3, 0), ValueError, "not a valid sparse matrix"),
    (X[:, :4], ValueError, "x has 4 columns .* 5 are expected"),
    (X[None], ValueError, "one sample to a row"),
    ([[1, 2], [3]], ValueError, "rows of one length"),
    (X.astype(complex), TypeError, "real numbers"),
    (X.astype(str), TypeError, "real numbers"),
    (X.astype("datetime64[s]"), TypeError, "real numbers"),
    (None, TypeError, "NoneType"),
    (3.0, ValueError, "one sample to a row"),
]


@pytest.mark.parametrize(("x", "error", "message"), BAD_X)
def test_bad_x_is_refused_before_any_change(nn, x, error, message):
    net = classifier(nn)
    before = net.get_parameters()
    for call in (
        net.forward,
        net.predict,
        net.predict_proba,
        lambda x: net.fit(x, Y),
        lambda x: net.fit(X, Y, validation=(x, Y)),
    ):
        with pytest.raises(error, match=message):
            call(x)
    np.testing.assert_array_equal(net.get_parameters(), before)
    assert net.optimizer is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": X[:0], "y": Y[:0]}, "x has no rows"),
        ({"y": Y[1:]}, "150 rows, but y has 149"),
        ({"y": spoiled(Y, 8, 3)}, r"y\[8\] is 3.0, which is not a class index from 0 to 2"),
        ({"y": spoiled(Y, 8, -1, int)}, r"y\[8\] is -1"),
        ({"y": spoiled(Y, 8, 0.5)}, r"y\[8\] is 0.5"),
        ({"y": spoiled(Y, 8, np.nan)}, r"y\[8\] is nan"),
        ({"y": np.ones((150, 3))}, r"the sum of y\[0\] is 3"),
        ({"y": np.ones((150, 2))}, "y has 2 columns"),
        ({"sample_weight": spoiled(Y, 4, -1)}, r"sample_weight\[4\] is -1.0, which is negative"),
        ({"sample_weight": spoiled(Y, 4, np.inf)}, r"sample_weight\[4\] is inf"),
        ({"sample_weight": np.zeros(150)}, "positive, finite sum"),
        ({"sample_weight": [1, 2]}, "one value for each row"),
        ({"class_weight": {3: 1}}, r"class_weight names \[3\]"),
        ({"class_weight": [1, -1, 1]}, r"class_weight\[1\]"),
        ({"validation": (X, Y + 1)}, r"validation y\["),
        ({"validation": 1.0}, "validation fraction"),
        ({"metric": "accuracy"}, "needs validation"),
        ({"metric": "r2", "validation": 0.2}, "choose from accuracy"),
        ({"batch_size": 0}, "batch_size"),
        ({"epochs": -1}, "epochs"),
        ({"patience": 0}, "patience"),
    ],
)
def test_bad_arguments_are_refused_before_any_change(nn, arguments, message):
    net, twin = classifier(nn), classifier(nn)
    for each in (net, twin):
        each.fit(X, Y, epochs=1)
    with pytest.raises(ValueError, match=message):
        net.fit(**{"x": X, "y": Y, "optimizer": nn.SGD()} | arguments)
    assert net.fit(X, Y, epochs=2).loss == twin.fit(X, Y, epochs=2).loss


@pytest.mark.parametrize(
    ("loss", "value"), [("poisson", -1), ("binary_cross_entropy", 2), ("mse", np.inf), ("mse", 1e300)]
)
def test_targets_outside_the_loss_are_refused(nn, loss, value):
    with pytest.raises(ValueError, match=r"y\[6\]"):
        nn.Network.from_sizes([5, 1], loss=loss).fit(X, spoiled(np.ones(150), 6, value))


def test_timestamps_that_float32_would_blur_draw_a_warning(nn):
    x = spoiled(X, (slice(None), 2), 1.7e9 + np.arange(150))
    with pytest.warns(nn.FitWarning, match="column 2 .* centre"):
        classifier(nn).fit(x, Y, epochs=1)


@pytest.mark.timeout(300)
def test_more_than_two_billion_values(tmp_path):
    rows, width = 2**21 + 3, 1024
    x = np.memmap(tmp_path / "holes", np.float32, "w+", shape=(rows, width))
    x[-1] = 1
    net = mlp_fast.Network([mlp_fast.Dense(width, 1, init="zeros")])
    net.layers[0].weight[:] = 1
    assert net.forward(x)[-2:, 0].tolist() == [0, width]
    gradient = net.loss_and_gradient(x, np.zeros(rows))[1]
    assert gradient == pytest.approx(np.full(width + 1, width / rows))


def peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_plain_data_is_not_copied(nn, rng):
    x, y = rng.random((40_000, 256), np.float32), rng.integers(3, size=40_000)
    net = classifier(nn, [256, 300, 3], n_threads=2)
    assert peak_bytes(lambda: net.fit(x, y, epochs=1, validation=0.1)) < x.nbytes / 4
    for rows in (x, x.astype(np.int32)):
        assert peak_bytes(lambda rows=rows: net.predict(rows)) < x.nbytes / 4


def test_a_mapped_file_of_another_dtype_is_read_in_blocks(nn, rng, tmp_path):
    x, y = mapped(rng.integers(2, size=(100_000, 256), dtype=np.uint8), tmp_path), rng.integers(3, size=100_000)
    net, twin = classifier(nn, [256, 3]), classifier(nn, [256, 3])
    assert peak_bytes(lambda: net.fit(x, y, epochs=1)) < x.size * 4 / 3
    twin.fit(np.array(x), y, epochs=1)
    np.testing.assert_array_equal(net.get_parameters(), twin.get_parameters())


def test_sparse_rows_are_never_made_dense(nn, rng):
    x, y = sparse.random_array((4000, 50_000), density=2e-4, format="csr", rng=rng), rng.integers(3, size=4000)
    net = classifier(nn, [50_000, 4, 3])
    assert peak_bytes(lambda: (net.fit(x, y, epochs=1, batch_size=None), net.predict(x))) < 20e6
