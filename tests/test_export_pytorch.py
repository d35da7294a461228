"""Conversions to and from PyTorch compute what PyTorch computes, or are refused by name."""

import copy
import io

import numpy as np
import pytest
from export_helpers import EMBEDDINGS, X, ids_for, trained, with_blocks, with_ids
from helpers import assert_close

import mlp_fast
from mlp_fast import export
from mlp_fast.utils import ACTIVATIONS

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional
pytestmark = [pytest.mark.pytorch, pytest.mark.filterwarnings("ignore::mlp_fast.FitWarning")]
IDS = ids_for([0, 1], 5, "float32")


class Model(nn.Module):
    """Its forward is the function that it is given, which may use any of these modules."""

    def __init__(self, function, **modules):
        super().__init__()
        torch.manual_seed(0)
        self.function = function
        self.a, self.b, self.c = (nn.Linear(5, 5) for _ in range(3))
        self.one, self.seven = nn.Linear(5, 1), nn.Linear(7, 2)
        self.act, self.overwrite, self.drop = nn.Tanh(), nn.ReLU(inplace=True), nn.Dropout(0.3)
        self.stack = nn.ModuleList(nn.Sequential(nn.Linear(5, 5), nn.BatchNorm1d(5), nn.GELU()) for _ in range(3))
        self.u, self.v, self.four = nn.Embedding(4, 2), nn.Embedding(5, 2), nn.Linear(4, 2)
        for name, module in modules.items():
            self.add_module(name, module)

    def forward(self, x, unused=None):
        return self.function(self, x)


class Renamed(nn.Linear):
    pass


class Doubled(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


class Disguised(nn.ReLU):
    def forward(self, x):
        return x.tanh()


def output_of(model, x):
    return model(torch.tensor(x)).detach().numpy()


def assert_converts(model, x=X):
    net = export.from_pytorch(model)
    assert_close(net.forward(x), output_of(model.eval(), x).reshape(len(x), -1), "float32")
    return net


def loop(m, x):
    for block in m.stack:
        x = x + block(x)
    return x


def classic_block(m, x):
    identity = x
    out = m.b(m.overwrite(m.a(x)))
    out += identity
    return m.overwrite(out)


def sum_seen_under_another_name(m, x):
    h = other = m.a(x)
    h += m.b(h)
    return m.c(other)


def overlapping_skips(m, x):
    h = m.a(x)
    return h + m.c(x + m.b(h))


def vectors(m, x):
    return [m.u(x[:, 0].long()), m.v(x[:, 1].long())]


def joined(m, x):
    return m.seven(torch.cat([*vectors(m, x), x[:, 2:]], dim=1))


FUNCTIONS = {
    **{f"F.{name}": getattr(F, name) for name in ACTIVATIONS if name != "sine"},
    **{f"torch.{name}": getattr(torch, name) for name in ("relu", "relu_", "tanh", "sigmoid", "selu", "sin")},
    "methods": lambda x: x.sin().tanh_().relu().sigmoid(),
    "slope": lambda x: F.leaky_relu(x, 0.3),
    "slope in place": lambda x: F.leaky_relu_(x, 0.3),
    "alpha": lambda x: F.elu(x, alpha=0.4, inplace=True),
    "keyword": lambda x: torch.tanh(input=x),
    "inline module": lambda x: nn.ELU(0.2)(x),
}


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_activations_as_functions_and_methods(function):
    assert_converts(Model(lambda m, x: m.b(function(m.a(x)))))


CONVERTED = {
    "reused activation": lambda m, x: m.act(m.b(m.act(m.a(x)))),
    "skip first": lambda m, x: x + m.a(x),
    "skip last": lambda m, x: m.act(m.a(x)) + x,
    "torch.add": lambda m, x: torch.add(x, m.a(x), alpha=1),
    "add_": lambda m, x: m.a(x).add_(x),
    "nested": lambda m, x: x + m.c((h := m.a(x)) + m.act(m.b(h))),
    "nested at one place": lambda m, x: x + m.b(x + m.a(x)),
    "loop": loop,
    "classic block": classic_block,
    "sum seen under another name": sum_seen_under_another_name,
    "skip overwritten": lambda m, x: (h := m.a(x)) + m.b(m.overwrite(h)),
    "skip overwritten through a view": lambda m, x: (h := m.a(x)) + m.b(h.view(-1, 5).relu_()),
    "skip saved by a clone": lambda m, x: (h := m.a(x)).clone() + m.b(m.overwrite(h)),
    "unused method in place": lambda m, x: m.b((h := m.a(x), h.relu_())[0]),
    "unused function in place": lambda m, x: m.b((h := m.a(x), F.relu(h, inplace=True))[0]),
    "unused result": lambda m, x: m.b((h := m.a(x), h.relu())[0]),
    "flatten": lambda m, x: m.a(torch.flatten(x.float(), 1)),
    "view": lambda m, x: m.b(m.a(x.view(x.size(0), -1)).contiguous().view(x.shape[0], x.shape[1])),
    "reshape": lambda m, x: m.a(x.reshape(-1, 5)).reshape((-1, 5)),
    "squeeze": lambda m, x: torch.sigmoid(m.one(x).squeeze(-1)),
    "view as a vector": lambda m, x: m.one(x).view(-1),
    "the only column": lambda m, x: m.one(x)[:, 0],
}


@pytest.mark.parametrize("function", CONVERTED.values(), ids=CONVERTED)
def test_a_traced_model_computes_the_same(function):
    assert_converts(Model(function))


def test_bare_modules_and_subclasses():
    assert assert_converts(nn.Linear(5, 2, bias=False)).layers[0].bias is None
    assert_converts(nn.Sequential(Renamed(5, 4), Disguised()))
    patched = nn.ReLU()
    patched.forward = torch.tanh
    assert_converts(nn.Sequential(nn.Linear(5, 4), patched))


REFUSED = {
    "add in model, Model, .*two skips overlap": overlapping_skips,
    "both sides have layers": lambda m, x: m.a(x) + m.b(x),
    r"not x \+ f": lambda m, x: m.drop(x) + m.b(x),
    "mul in model": lambda m, x: x + 0.5 * m.a(x),
    "alpha=2": lambda m, x: torch.add(x, m.a(x), alpha=2),
    "a constant": lambda m, x: m.a(x) + 1,
    "broadcasts": lambda m, x: x + m.one(x),
    "add .* squeezed": lambda m, x: (h := m.one(x)) + h.tanh().squeeze(1),
    "softmax .* squeezed": lambda m, x: m.one(x).squeeze(1).softmax(-1),
    "softmax .* only come last": lambda m, x: m.b(m.a(x).softmax(1)),
    "one tensor": lambda m, x: (m.a(x), m.b(x)),
    "model.a, Linear, is called twice": lambda m, x: x + m.a(m.a(x)),
    "model.a.weight in model": lambda m, x: F.linear(x, m.a.weight),
    "cannot trace .* control flow": lambda m, x: m.a(x) if x.sum() > 0 else x,
    "other than torch.fx traces": lambda m, x: m.a(x.tanh() if isinstance(x, torch.Tensor) else x),
    "drops in evaluation mode": lambda m, x: F.dropout(m.a(x), 0.2),
    "training and evaluation": lambda m, x: m.a(x) if m.training else m.b(x),
    # Only in evaluation does dropout return the very tensor that it was given.
    "more than dropout": lambda m, x: x + m.a(m.overwrite(m.drop(x))),
    "view .* between rows": lambda m, x: m.a(x).view(-1, 1),
    "flatten .* between rows": lambda m, x: m.a(x).flatten(),
    "reshape .* flat": lambda m, x: m.a(x.reshape(-1, 1, 5)),
    "gelu .*approximate='tanh'": lambda m, x: F.gelu(m.a(x), approximate="tanh"),
    "softplus .*beta=2": lambda m, x: F.softplus(m.a(x), 2),
    "tanh .*out": lambda m, x: torch.tanh(m.a(x), out=x),
    "detach in model": lambda m, x: m.b(m.a(x).detach()),
    "some columns": lambda m, x: m.four(x[:, :4]),
    "after them the other": lambda m, x: m.seven(torch.cat([x[:, 2:], *vectors(m, x)], 1)),
    "in their order": lambda m, x: m.seven(torch.cat([*vectors(m, x), x[:, [4, 3, 2]]], 1)),
    "each of the 5 columns": lambda m, x: m.seven(torch.cat([*vectors(m, x), x[:, 1:4]], 1)),
    "each of the 2 columns": lambda m, x: m.four(torch.cat([m.u(x[:, 0].long()), m.v(x[:, 2].long())], 1)),
    "truncated": lambda m, x: joined(m, x.long()),
    "as it was given": lambda m, x: m.seven(torch.cat([*vectors(m, x), (x[:, 2:], x.relu_())[0]], 1)),
    "dim=0": lambda m, x: torch.cat(vectors(m, x)),
    "one column": lambda m, x: m.u(x.long()).flatten(1),
    "shares weights": lambda m, x: m.four(torch.cat([m.u(x[:, i].long()) for i in range(2)], 1)),
}


@pytest.mark.parametrize(("message", "function"), REFUSED.items(), ids=range(len(REFUSED)))
def test_another_function_is_refused_with_its_place_and_cause(message, function):
    with pytest.raises(TypeError, match=message):
        export.from_pytorch(Model(function))


def test_modules_that_compute_something_else_are_refused():
    hooked, tied = Model(loop), Model(lambda m, x: m.b(m.a(x)))
    hooked.stack[1].register_forward_hook(lambda module, x, y: 2 * y)
    tied.b.weight = tied.a.weight
    for model, message in [
        (hooked, r"model.stack\[1\], Sequential, has hooks"),
        (tied, "model.b, Linear, .*shares weights"),
        (nn.Sequential(Doubled(5, 5)), r"model\[0\], Doubled"),
        (type("Pair", (nn.Module,), {"forward": lambda self, x, y: x + y})(), "Pair, .*one input.*'y'"),
        (Model(joined, u=nn.Embedding(4, 2, max_norm=1)), "model.u, Embedding, .*max_norm"),
        (Model(joined, u=nn.Embedding(4, 2, padding_idx=0)), "padding_idx"),
        (Model(joined, u=nn.Embedding(4, 3)), "same width"),
    ]:
        with pytest.raises(TypeError, match=message):
            export.from_pytorch(model)


@pytest.mark.parametrize("training", [False, True])
def test_dropout_keeps_its_rate_and_the_model_is_left_alone(training):
    def forward(m, x):
        m.last = x
        m.seen.append(x)
        x = F.dropout(F.dropout(m.stack[0](x), 0.2, m.training), 0.9, training=False)
        return m.drop(F.dropout(x, 0.4) if m.training else x)

    model = Model(forward).train(training)
    model.seen, model.drop.training = [], not training
    modes, state = [each.training for each in model.modules()], copy.deepcopy(model.state_dict())
    net = export.from_pytorch(model)
    assert [layer.rate for layer in net.layers[3:]] == [0.2, 0.4, 0.3]
    assert [each.training for each in model.modules()] == modes
    assert (model.seen, hasattr(model, "last")) == ([], False)
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)


def test_a_last_function_becomes_part_of_the_loss():
    for function, loss in [
        (lambda m, x: F.softmax(m.a(x), dim=1), None),
        (lambda m, x: m.a(x) if m.training else m.a(x).softmax(-1), None),
        (lambda m, x: m.a(x).sigmoid(), "binary_cross_entropy"),
    ]:
        model = Model(function).eval()
        assert_close(export.from_pytorch(model, loss).predict_proba(X), output_of(model, X), "float32")
    model = Model(lambda m, x: F.log_softmax(m.a(x), -1))
    assert_close(export.from_pytorch(model).predict_proba(X), np.exp(output_of(model, X)), "float32")


def test_a_partly_frozen_module_is_trained_with_a_warning():
    model = nn.Linear(5, 2)
    model.bias.requires_grad = False
    with pytest.warns(UserWarning, match="model, Linear, is partly frozen"):
        assert not assert_converts(model).layers[0].frozen


FRONTS = {
    "then the others": (joined, IDS),
    "joined twice": (lambda m, x: m.seven(torch.cat((torch.cat(vectors(m, x), -1), x[:, 2:].float()), -1)), IDS),
    "through a slice": (lambda m, x: m.seven(torch.cat([*vectors(m, x[:, :2].to(torch.long)), x[:, 2:5]], 1)), IDS),
    "last": (lambda m, x: m.seven(torch.cat([*vectors(m, x[:, -2:]), x[:, :-2]], 1)), np.roll(IDS, 3, axis=1)),
    "integers": (lambda m, x: m.four(torch.cat([m.v(x[:, 1]), m.u(x[:, 0])], 1)), IDS[:, :2].astype(np.int64)),
    "one table": (lambda m, x: m.act(m.u(x[..., 0].long())), IDS[:, :1]),
}


@pytest.mark.parametrize(("function", "x"), FRONTS.values(), ids=FRONTS)
def test_embeddings_of_columns(function, x):
    assert_converts(Model(function), x)


def test_a_frozen_table_may_have_padding():
    model = Model(joined, u=nn.Embedding(4, 2, padding_idx=0)).requires_grad_(False)
    assert assert_converts(model, IDS).layers[0].frozen


def outline(net):
    return [(op.path, op.type.name, op.settings | {"seed": None}, op.learns) for op in net.program.ops]


def assert_round_trip(net, x):
    model = export.to_pytorch(net)
    assert (type(model), len(model)) == (nn.Sequential, len(net.layers))
    assert not any(each.training for each in model.modules())
    assert sum(each.numel() for each in model.parameters()) == net.n_parameters
    assert_close(output_of(model, x), net.forward(x), net.dtype, slack=5)
    back = export.from_pytorch(model, net.loss)
    assert outline(back) == outline(net)
    np.testing.assert_array_equal(back.forward(x), net.forward(x), strict=True)
    return back


def test_blocks_go_to_pytorch_and_back(dtype):
    net = with_blocks(mlp_fast, dtype)
    net.layers[0].layers[3].frozen = True
    assert assert_round_trip(net, X.astype(dtype)).layers[0].layers[3].frozen


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("layout", EMBEDDINGS.values(), ids=EMBEDDINGS)
def test_embeddings_go_to_pytorch_and_back(dtype, layout, frozen):
    net = with_ids(mlp_fast, *layout, dtype)
    net.layers[0].frozen = frozen
    assert_round_trip(net, ids_for(*layout, dtype))


def test_an_embedding_alone_goes_to_pytorch_and_back():
    assert_round_trip(mlp_fast.Network([mlp_fast.Embedding(4, 2, [1])]), IDS[:, :2])


def reloaded(model, x):
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


FORMS = {"saved": reloaded, "exported": lambda m, x: torch.export.export(m, (x,)).module()}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_converted_model_travels_and_still_raises_at_a_bad_id(form):
    layers = [mlp_fast.Embedding([3, 4], 2, [0, 1]), mlp_fast.Residual([mlp_fast.Dense(7, 7)])]
    net = mlp_fast.Network(layers, seed=0)
    model = form(export.to_pytorch(net), torch.zeros(IDS.shape))
    assert_close(output_of(model, IDS), net.forward(IDS), "float32")
    for column, bad in [(0, 3), (1, 4), (1, -1), (0, 0.5), (0, -0.5), (0, np.nan)]:
        x = IDS.copy()
        x[7, column] = bad
        with pytest.raises((IndexError, RuntimeError), match="out of range"):
            output_of(model, x)


def test_a_nested_layer_is_refused_by_its_place():
    net = mlp_fast.Network([mlp_fast.Dense(2, 2), mlp_fast.Residual([mlp_fast.Sine()])])
    with pytest.raises(TypeError, match=r"layers\[1\].layers\[0\], Sine"):
        export.to_pytorch(net)


@pytest.mark.parametrize("name", sorted(set(ACTIVATIONS) - {"sine"}))
def test_a_network_goes_to_pytorch_and_back(dtype, name):
    net, x = trained(mlp_fast, name, dtype), X.astype(dtype)
    net.layers[0].frozen = True
    model = export.to_pytorch(net)
    assert_close(model(torch.from_numpy(x)).detach().numpy(), net.forward(x), dtype)
    back = export.from_pytorch(model, "cross_entropy")
    assert back.layers[3].rate == 0.2
    assert [layer.frozen for layer in back.layers] == [True] + [False] * 6
    np.testing.assert_array_equal(back.forward(x), net.forward(x), strict=True)


def test_nested_modules_without_bias_or_gain_are_converted():
    inner = nn.Sequential(nn.BatchNorm1d(4, affine=False), nn.Identity(), nn.LayerNorm(4, elementwise_affine=False))
    model = nn.Sequential(nn.Linear(5, 4, bias=False), inner)
    model(torch.from_numpy(X))
    assert_close(export.from_pytorch(model).forward(X), model.eval()(torch.from_numpy(X)).detach().numpy(), "float32")


def test_a_last_sigmoid_or_softmax_becomes_part_of_the_loss():
    rows = torch.from_numpy(X)
    for last, loss in [(nn.Sigmoid(), "binary_cross_entropy"), (nn.Softmax(1), None), (nn.LogSoftmax(-1), None)]:
        model = nn.Sequential(nn.Flatten(), nn.Linear(5, 3), last)
        shares = model(rows).exp() if isinstance(last, nn.LogSoftmax) else model(rows)
        assert_close(export.from_pytorch(model, loss).predict_proba(X), shares.detach().numpy(), "float32")
    model = nn.Sequential(nn.Linear(5, 3), nn.Sigmoid())
    assert_close(export.from_pytorch(model).predict(X), model(rows).detach().numpy(), "float32")
    with pytest.raises(TypeError, match='loss="cross_entropy"'):
        export.from_pytorch(nn.Sequential(nn.Linear(5, 3), nn.Softmax(1)), "mse")


def test_what_pytorch_and_we_do_not_share_is_refused_by_name():
    first = nn.Linear(2, 2)
    for module, message in [
        (nn.Softmax(0), r"model\[1\], Softmax"),
        (nn.GELU("tanh"), "approximate='tanh'"),
        (nn.Softplus(2), "beta=2"),
        (nn.LayerNorm((2, 2)), "LayerNorm"),
        (nn.BatchNorm1d(2, momentum=None), "momentum"),
        (nn.utils.parametrizations.weight_norm(nn.Linear(2, 2)), "ParametrizedLinear"),
        (first, "shares weights"),
    ]:
        with pytest.raises(TypeError, match=message):
            export.from_pytorch(nn.Sequential(first, module))
    with pytest.raises(TypeError, match=r"layers\[1\], Sine"):
        export.to_pytorch(mlp_fast.Network.from_sizes([2, 2, 2], "sine"))
