"""PyTorch as the outside oracle, in float64."""

import numpy as np
import pytest
from helpers import LOSSES, OPTIMIZERS, assert_close, targets_for
from scipy import sparse

import mlp_fast
from mlp_fast.utils import ACTIVATIONS

torch = pytest.importorskip("torch")
F = torch.nn.functional
pytestmark = [pytest.mark.pytorch, pytest.mark.filterwarnings("ignore::mlp_fast.FitWarning")]


class Sine(torch.nn.Module):
    def forward(self, x):
        return x.sin()


def twin(net):
    modules = []
    for layer in net.layers:
        name = type(layer).__name__
        kind = {"Dense": torch.nn.Linear, "BatchNorm": torch.nn.BatchNorm1d, "Sine": Sine}.get(name) or getattr(
            torch.nn, name
        )
        modules.append(
            kind(*([layer.inputs, layer.outputs] if name == "Dense" else [layer.width] if "Norm" in name else []))
        )
    model = torch.nn.Sequential(*modules).double()
    torch.nn.utils.vector_to_parameters(torch.from_numpy(net.get_parameters()), model.parameters())
    return model


def flat(tensors):
    return torch.cat([tensor.detach().ravel() for tensor in tensors]).numpy()


def pinball(z, y):
    error, levels = y[:, :, None] - z.reshape(len(z), -1, 3), torch.tensor([0.1, 0.5, 0.8], dtype=z.dtype)
    return torch.maximum(levels * error, (levels - 1) * error)


EACH = {"reduction": "none"}
TORCH_LOSSES = {
    "mse": lambda z, y: F.mse_loss(z, y, **EACH) / 2,
    "absolute": lambda z, y: F.l1_loss(z, y, **EACH),
    "huber": lambda z, y: F.huber_loss(z, y, delta=0.7, **EACH),
    "quantile": pinball,
    "poisson": lambda z, y: F.poisson_nll_loss(z, y, **EACH),
    "gaussian": lambda z, y: F.gaussian_nll_loss(z[:, :3], y, z[:, 3:].exp(), **EACH),
    "binary": lambda z, y: F.binary_cross_entropy_with_logits(z, y, **EACH),
    "smooth-binary": lambda z, y: F.binary_cross_entropy_with_logits(z, 0.8 * y + 0.1, **EACH),
    "indices": lambda z, y: F.cross_entropy(z, y.long(), **EACH),
    "smooth-indices": lambda z, y: F.cross_entropy(z, y.long(), label_smoothing=0.1, **EACH),
    "probabilities": lambda z, y: F.cross_entropy(z, y, label_smoothing=0.05, **EACH),
}

TORCH_OPTIMIZERS = {
    "sgd": lambda groups: torch.optim.SGD(groups, 0.02),
    "momentum": lambda groups: torch.optim.SGD(groups, 0.01, momentum=0.8),
    "nesterov": lambda groups: torch.optim.SGD(groups, 0.01, momentum=0.8, nesterov=True),
    "rmsprop": lambda groups: torch.optim.RMSprop(groups, 0.003, alpha=0.9, eps=1e-4),
    "adam": lambda groups: torch.optim.Adam(groups, 0.01, betas=(0.8, 0.95), eps=1e-4),
    "adamw": lambda groups: torch.optim.AdamW(groups, 0.01, eps=1e-4),
}


def check_gradient(net, x, y, torch_loss, **weights):
    model = twin(net)
    loss = torch_loss(model(torch.from_numpy(x)), torch.tensor(y, dtype=torch.float64))
    loss.backward()
    value, gradient = net.loss_and_gradient(x, y, **weights)
    assert_close(value, loss.item(), "float64")
    assert_close(gradient, flat(parameter.grad for parameter in model.parameters()), "float64")


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations(nn, rng, name):
    net = nn.Network.from_sizes([4, 9, 8, 1], name, dtype="float64", seed=0)
    check_gradient(net, rng.normal(size=(20, 4)), rng.normal(size=(20, 1)), lambda z, y: F.mse_loss(z, y) / 2)


@pytest.mark.parametrize("name", LOSSES)
def test_losses(nn, rng, name):
    net, weights = nn.Network.from_sizes([4, 9, 6], loss=LOSSES[name], dtype="float64", seed=0), rng.random(20)

    def weighted(z, y):
        return TORCH_LOSSES[name](z, y).reshape(20, -1).sum(1) @ torch.from_numpy(weights / weights.sum())

    check_gradient(net, rng.normal(size=(20, 4)), targets_for(name, rng, 20), weighted, sample_weight=weights)


def test_class_weights(nn, rng):
    net, weights = nn.Network.from_sizes([4, 3], loss="cross_entropy", dtype="float64", seed=0), np.array([1.0, 4, 1])
    x, y = rng.normal(size=(20, 4)), rng.integers(3, size=20)
    check_gradient(net, x, y, lambda z, y: F.cross_entropy(z, y.long(), torch.from_numpy(weights)), class_weight={1: 4})


@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.parametrize("norm", ["LayerNorm", "BatchNorm"])
@pytest.mark.parametrize(
    "extras", [{}, {"l1": 0.01, "l2": 0.1}, {"clip_norm": 0.3}], ids=["bare", "penalties", "clipped"]
)
def test_training(nn, rng, name, norm, extras):
    net = nn.Network(
        [nn.Dense(4, 9), nn.Tanh(), getattr(nn, norm)(9), nn.Dense(9, 3)], "cross_entropy", dtype="float64", seed=0
    )
    model, x, y = twin(net), torch.from_numpy(rng.normal(size=(50, 4))), torch.from_numpy(rng.integers(3, size=50))
    weights, others = ([each for each in model.parameters() if each.ndim == ndim] for ndim in (2, 1))
    optimizer = TORCH_OPTIMIZERS[name]([{"params": weights}, {"params": others, "weight_decay": 0}])
    losses = np.zeros(3)
    for epoch in range(3):
        for xs, ys in zip(x.split(20), y.split(20), strict=True):
            optimizer.zero_grad()
            loss = F.cross_entropy(model(xs), ys)
            loss += sum(
                extras.get("l1", 0) * w.abs().sum() + extras.get("l2", 0) * w.square().sum() / 2 for w in weights
            )
            loss.backward()
            if "clip_norm" in extras:
                torch.nn.utils.clip_grad_norm_(model.parameters(), extras["clip_norm"])
            optimizer.step()
            losses[epoch] += loss.item() * len(xs) / 50
    history = net.fit(x, y, optimizer=OPTIMIZERS[name](**extras), epochs=3, batch_size=20, shuffle=False)
    slack = 1e6 if "clip_norm" in extras else 10  # PyTorch adds 1e-6 to the norm
    assert_close(history.loss, losses, "float64", slack)
    assert_close(net.get_parameters(), flat(model.parameters()), "float64", slack)
    assert_close(net.forward(x), model.eval()(x).detach().numpy(), "float64", slack)


@pytest.mark.parametrize(
    ("ours", "name", "options"),
    [
        (mlp_fast.StepDecay(0.1, every=3, factor=0.5), "StepLR", {"step_size": 3, "gamma": 0.5}),
        (mlp_fast.ExponentialDecay(0.1, 0.8), "ExponentialLR", {"gamma": 0.8}),
        (mlp_fast.InverseTimeDecay(0.1, 0.5), "LambdaLR", {"lr_lambda": lambda epoch: 2 / (2 + epoch)}),
        (mlp_fast.CosineDecay(0.1, 10, final_rate=0.01), "CosineAnnealingLR", {"T_max": 10, "eta_min": 0.01}),
        (mlp_fast.OneCycle(0.1, 9, 1 / 3), "OneCycleLR", {"max_lr": 0.1, "total_steps": 10, "pct_start": 0.4}),
        (mlp_fast.ReduceOnPlateau(0.1, 0.5, patience=1), "ReduceLROnPlateau", {"factor": 0.5, "patience": 1}),
    ],
)
def test_schedules(ours, name, options):
    optimizer = torch.optim.SGD([torch.zeros(1)], 0.1, momentum=0.9)
    theirs, memory = getattr(torch.optim.lr_scheduler, name)(optimizer, **options), {}
    for epoch, loss in enumerate([5, 4, 4, 4.5, 3, 3, 3, 3, 3]):
        assert ours.rates(np.array([epoch], float), memory)[0] == pytest.approx(optimizer.param_groups[0]["lr"])
        optimizer.step()
        theirs.step(*[loss] * (name == "ReduceLROnPlateau"))
        ours.observe(loss, memory)


class Block(torch.nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


def sharing(net, model):
    torch.nn.utils.vector_to_parameters(torch.from_numpy(net.get_parameters()), model.double().parameters())
    return model


@pytest.mark.parametrize("rows", [20, 150, 700])
@pytest.mark.parametrize("outside", [False, True])
def test_steps_of_nested_blocks_with_batch_norm(nn, rng, rows, outside):
    def layers(dense, norm, relu, block):
        inner = block([relu(), dense(9, 9)])
        return [dense(4, 9), relu(), block([dense(9, 9, bias=False), norm(9), inner, relu()]), norm(9), dense(9, 3)]

    net = nn.Network(layers(nn.Dense, nn.BatchNorm, nn.ReLU, nn.Residual), dtype="float64", seed=0)
    theirs = layers(torch.nn.Linear, torch.nn.BatchNorm1d, torch.nn.ReLU, lambda inner: Block(*inner))
    model = sharing(net, torch.nn.Sequential(*theirs))
    optimizer = TORCH_OPTIMIZERS["adam"](model.parameters())
    for _ in range(4):
        x, y = (torch.from_numpy(rng.normal(size=(rows, width))) for width in (4, 3))
        optimizer.zero_grad()
        ((model(x) * y).sum() if outside else (model(x) - y).square().sum() / (2 * rows)).backward()
        optimizer.step()
        net.step(x.numpy(), optimizer=OPTIMIZERS["adam"](), **{"output_gradient" if outside else "y": y.numpy()})
    assert_close(net.get_parameters(), flat(model.parameters()), "float64", 100)
    assert_close(net.forward(x), model.eval()(x).detach().numpy(), "float64", 100)


@pytest.mark.usefixtures("first_layer")
@pytest.mark.parametrize("kind", ["ids", "sparse"])
def test_lazy_updates_are_those_of_sparse_adam(nn, rng, kind):
    ids, y = rng.integers(40, size=(60, 2)), rng.normal(size=(60, 1))
    first = nn.Embedding([40, 40], 3) if kind == "ids" else nn.Dense(80, 6, bias=False)
    net = nn.Network([first, nn.Tanh(), nn.Dense(6, 1)], dtype="float64", seed=0)
    table = torch.tensor(first.weight if kind == "ids" else first.weight.T, requires_grad=True)
    weight, bias = (torch.tensor(each, requires_grad=True) for each in net.layers[2].parameters.values())
    settings = {"lr": 0.05, "eps": 1e-30}  # the two add it in different places
    optimizers = torch.optim.SparseAdam([table], **settings), torch.optim.Adam([weight, bias], **settings)
    rows = torch.from_numpy(ids + np.array([0, 40]))
    for some, targets in list(zip(rows.split(10), torch.from_numpy(y).split(10), strict=True)) * 2:
        vectors = F.embedding(some, table, sparse=True)
        hidden = vectors.flatten(1) if kind == "ids" else vectors.sum(1)
        (F.mse_loss(F.linear(hidden.tanh(), weight, bias), targets) / 2).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    x = ids if kind == "ids" else sparse.csr_array(F.one_hot(rows, 80).sum(1).numpy())
    net.fit(x, y, optimizer=nn.Adam(0.05, epsilon=1e-30, lazy=True), epochs=2, batch_size=10, shuffle=False)
    assert_close(net.get_parameters(), flat([table if kind == "ids" else table.T, weight, bias]), "float64", 100)


def test_weights_for_each_target_give_pos_weight(nn, rng):
    net = nn.Network.from_sizes([4, 3], loss="binary_cross_entropy", dtype="float64", seed=0)
    y, pos_weight = rng.integers(2, size=(20, 3)), np.array([1.0, 5, 20])
    weights = np.where(y, pos_weight, 1)

    def loss(z, y):
        total = F.binary_cross_entropy_with_logits(z, y, pos_weight=torch.from_numpy(pos_weight), reduction="sum")
        return total / len(y) / weights.mean()

    check_gradient(net, rng.normal(size=(20, 4)), y, loss, sample_weight=weights)
