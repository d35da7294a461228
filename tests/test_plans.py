"""The planner's choices, read from the plans."""

import itertools
import re

import numpy as np
import pytest
from helpers import PLANS, ROOT, tuned
from scipy import sparse
from test_kernels import mixed_layers
from test_kernels_of_blocks import drawn_layers

import mlp_fast as nn

RNG = np.random.default_rng(0)


def step(net, rows, x=None, **options):
    x = RNG.normal(size=(rows, net.widths[0])) if x is None else x
    return net.plan(x, np.zeros((rows, net.widths[-1])), **options)


def calls(plan, phase):
    return [(call.kernel, call.position, call.epilogue) for call in plan.runs[0].calls if call.phase == phase]


def test_a_relu_and_its_mask_are_epilogues_and_other_slopes_too():
    plan = step(nn.Network.from_sizes([20, 20, 20, 2], ["relu", "tanh"]), 48)
    assert [call for call in calls(plan, "forward") if call[1] is not None] == [
        ("dense_tiled", 0, "relu"),
        ("dense_tiled", 2, ""),
        ("activate_panel", 3, ""),
        ("dense_tiled", 4, ""),
    ]
    assert calls(plan, "backward") == [("dense_tiled", 4, "slope"), ("dense_tiled", 2, "mask")]


def test_one_row_is_never_transposed_on_its_way():
    assert nn.Network.from_sizes([64, 64, 64, 1]).plan(np.ones(64)).kernels[:4] == ["read_rows"] + ["dense_dots"] * 3


def test_zeros_are_skipped_after_a_relu_and_in_inputs_that_have_many():
    net, x = nn.Network.from_sizes([256, 256, 256]), RNG.normal(size=(64, 256))
    products = [
        [call.kernel for call in net.plan(rows).runs[0].calls if call.position is not None]
        for rows in (x, x * (x > 1), x)
    ]
    assert products == [["dense_tiled", "dense_skipping"], ["dense_skipping"] * 2, ["dense_tiled", "dense_skipping"]]


def test_nothing_is_computed_for_frozen_layers_at_the_bottom():
    net = nn.Network.from_sizes([8, 8, 8, 1])
    net.layers[0].frozen = True
    plan = step(net, 48)
    assert [position for _, position, _ in calls(plan, "gradient")] == [2, 2, 4, 4]
    assert [position for _, position, _ in calls(plan, "backward")] == [4]


def test_dropout_is_left_out_of_a_prediction():
    net = nn.Network.from_sizes([8, 8, 1], dropout=0.5)
    assert "dropout" in step(net, 48).kernels
    assert "dropout" not in net.plan(np.ones((48, 8))).kernels


def test_an_update_is_fused_unless_the_whole_gradient_is_needed_first():
    net = nn.Network.from_sizes([400, 400], n_threads=1)
    assert [name for name, *_ in calls(step(net, 64), "step")] == ["shared_gradient_and_update"]
    clipped = step(net, 64, optimizer=nn.Adam(clip_norm=1))
    assert [name for name, *_ in calls(clipped, "step")] == ["shared_gradient", "reduce", "measure_and_clip", "update"]


def test_a_block_with_batch_norm_trains_in_one_native_call_and_copies_nothing():
    block = nn.Residual([nn.Dense(8, 8), nn.BatchNorm(8), nn.ReLU(), nn.Dense(8, 8)])
    plan = step(nn.Network([nn.Dense(8, 8), block, nn.ReLU(), nn.Dense(8, 1)]), 48)
    assert [run.positions for run in plan.runs] == [range(4)]
    assert [(name, epilogue) for name, position, epilogue in calls(plan, "forward") if position == 1] == [
        ("dense_tiled", ""),
        ("batch_moments", ""),
        ("batch_norm", "relu"),
        ("dense_tiled", ""),
        ("add", "relu"),
    ]


def test_a_plan_changes_nothing(nn):
    net, twin = (nn.Network([nn.Dense(4, 4), nn.BatchNorm(4), nn.Dropout(0.5)], seed=0) for _ in range(2))
    x = RNG.normal(size=(9, 4))
    assert step(net, 9, x).runs[-1].positions[-1] == 2
    assert net.optimizer is None
    assert net.fit(x, x, warn=False) == twin.fit(x, x, warn=False)
    np.testing.assert_array_equal(net.forward(x), twin.forward(x))


@pytest.mark.usefixtures("isa")
def test_the_kernel_tests_reach_every_kernel_that_the_planner_can_choose():
    """Their network, under their settings, and the few ops that it lacks."""
    reached = set()
    for settings, rows in itertools.product(PLANS.values(), (1, 64, 230)):
        net, x = nn.Network(mixed_layers(nn), "cross_entropy"), RNG.normal(size=(rows, 19))
        with tuned(np.float32, **settings):
            reached |= {*net.plan(x).kernels, *net.plan(x, np.zeros(rows), optimizer=nn.Adam(clip_norm=1)).kernels}
            reached |= {*net.plan(x, np.zeros(rows)).kernels}
    normed = nn.Network([nn.Dense(90, 90), nn.BatchNorm(90), nn.Dense(90, 90), nn.BatchNorm(90)], precision="bfloat16")
    reached |= {*normed.plan(np.ones((64, 90))).kernels, *step(normed, 64).kernels, *step(normed, 2).kernels}
    reached |= {*step(nn.Network([nn.Dense(9, 9)]), 9, sparse.eye_array(9)).kernels}
    for seed in range(24):
        reached |= {*step(nn.Network(drawn_layers(nn, seed)), 40).kernels}
    ids, wide = nn.Network([nn.Embedding(9, 3)]), nn.Network([nn.Dense(900, 9)])
    reached |= {*step(ids, 9, np.arange(9), optimizer=nn.Adam(clip_norm=1)).kernels}
    reached |= {*ids._engine.plan(lambda: ids.input_gradient([[1]], 0)).kernels}
    reached |= {*ids._engine.plan(lambda: ids.loss_and_gradient([[1]], [[1, 2, 3]])).kernels}
    reached |= {*wide.plan(sparse.eye_array(1, 900)).kernels}
    reached |= {*step(nn.Network([nn.Dense(4000, 9)]), 64).kernels}
    smooth = nn.Network([nn.Dense(2, 3), nn.Tanh(), nn.Sine(), nn.Dense(3, 1)])
    with_derivatives = {"jacobians": [[1, 2]], "optimizer": "soap", "epochs": 1}
    reached |= {*smooth._engine.plan(lambda: smooth.fit([[1, 2]], [3], **with_derivatives)).kernels}
    source = "".join(path.read_text() for path in (ROOT / "src").rglob("*.pxi"))
    missed = set(re.findall(r'(?:add_\w+|StepCall|plan_\w+)\((?:plan, op, )?\w+, "(\w+)"', source)) - reached
    out_of_reach = set() if nn.info()["bfloat16"] else {"dense_paired", "weight_gradient_paired"}
    if nn.info()["isa"] == "avx512":
        out_of_reach.add("dense_gathered")  # needs more rows than a strip, which is a whole chunk there
    assert missed == out_of_reach
