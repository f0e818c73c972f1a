"""bf16, compilation and the faster layers against plain eager fp32."""

import learners
import numpy as np
import pytest
import runs
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

from sfdist.config.schema import NetworkConfig
from sfdist.data.actions import DiscreteActions
from sfdist.data.feed import Feed
from sfdist.data.observations import ObservationLayout
from sfdist.data.transitions import EnvSpec
from sfdist.nets.layers import NarrowLinear, in_pieces, sum_of_rows
from sfdist.nets.psi import PsiNetwork
from sfdist.nets.recurrence import unroll

PLAIN = "learner.precision=fp32", "learner.compile=false"


def after_some_updates(device, env, *settings):
    """The losses, and psi of the policy. The last round is short, which must compile too."""
    plan, feed = runs.plan(f"env.id={env}", "learner.optimiser=adam", *settings), Feed(device)
    replay, learner = plan.shard(0), plan.learner(feed, device)
    replay.add(plan.collector(0).collect(1000)[0])
    # Each device has a generator of its own.
    learner.method.draw_z = lambda batch: functional.normalize(batch.task)
    learner.updates = 84 * plan.spec.env.is_continuous  # an actor begins at 100
    torch.manual_seed(0)
    feed.put(replay.sample(4096))
    metrics = [learner.train(count) for count in (16, 16, 3)]
    model, rows = learner.model.cpu().eval(), replay.sample(150)
    with torch.no_grad():
        state, z = model.psi.state(rows), functional.normalize(rows.task)
        if plan.spec.env.is_continuous:
            outputs = model.psi.of_action(state, z, rows.action), model.act(state, z)
        else:
            outputs = (model.psi.of_choices(state, z),)
    return [row["learner/vector_loss"] for row in metrics], outputs


@pytest.mark.parametrize("device", learners.DEVICES)
@pytest.mark.parametrize("env", ["four-room-v0", "sfdist/LinearQuadratic-v0"])
@pytest.mark.parametrize(
    ("setting", "tolerance"),
    [
        ("learner.precision=fp32", 1e-3),
        ("learner.precision=bf16", 0.05),
        pytest.param("learner.compile=true", 1e-3, marks=pytest.mark.slow),
    ],
)
def test_the_fast_path_learns_what_the_plain_one_does(device, env, setting, tolerance):
    losses, outputs = after_some_updates("cpu", env, *PLAIN)
    others = [each for each in PLAIN if each.split("=")[0] not in setting]
    fast_losses, fast_outputs = after_some_updates(device, env, setting, *others)
    np.testing.assert_allclose(fast_losses, losses, rtol=tolerance)
    for fast, plain in zip(fast_outputs, outputs, strict=True):
        assert (fast - plain).norm() < tolerance * plain.norm()
    assert "bf16" not in setting or fast_losses != losses


def assert_same_with_gradients(ours, theirs, leaves):
    assert_close(ours, theirs)
    pull = torch.randn_like(ours)
    assert_close(*(torch.autograd.grad(each, leaves, pull) for each in (ours, theirs)))


def doubles(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


@pytest.mark.parametrize("shape", [(1, 1, 1), (9, 3, 7)])
def test_a_narrow_linear_is_torchs(shape):
    torch.manual_seed(0)
    rows, inputs, outputs = shape
    layer, x = NarrowLinear(inputs, outputs).double(), doubles(rows, inputs)
    assert_same_with_gradients(layer(x), nn.Linear.forward(layer, x), [x, *layer.parameters()])
    bare, added = NarrowLinear(inputs, outputs, bias=False).double(), doubles(rows, outputs)
    assert_same_with_gradients(bare(x, added), added + x @ bare.weight.T, [x, added, bare.weight])


@given(*[st.integers(1, 9)] * 3, st.sampled_from(["none", "fixed", "learned"]))
def test_a_sum_of_rows_is_a_product_with_counts(size, rows, picks, weights):
    """Some of the table's rows are used twice by one row, and some by none."""
    torch.manual_seed(0)
    table, index = doubles(size, 5), torch.randint(size, (rows, picks))
    weight = doubles(rows, picks).requires_grad_(weights == "learned")
    chosen = functional.one_hot(index, size).double()
    counts = (chosen if weights == "none" else chosen * weight[..., None]).sum(1)
    found = sum_of_rows(table, index, None if weights == "none" else weight)
    assert_same_with_gradients(found, counts @ table, [table, weight][: 1 + weight.requires_grad])


@pytest.mark.parametrize(("rows", "pieces"), [(1, [1]), (64, [64]), (129, [64, 64, 1])])
def test_rows_pass_in_pieces_only_without_gradients(rows, pieces):
    def network(x, y):
        seen.append(len(x))
        return x[:, :2] * y

    x, y, seen = torch.randn(rows, 1024), torch.randn(rows, 2), []
    for has_gradients in False, True:
        with torch.set_grad_enabled(has_gradients):
            assert in_pieces(network, x, y).equal(x[:, :2] * y)
    assert seen == [*pieces, rows]


def psi_network(hidden, choices, dim):
    """With no weight at its first value."""
    torch.manual_seed(0)
    env = EnvSpec(ObservationLayout(spaces.Discrete(2)), DiscreteActions(choices), dim)
    network = PsiNetwork(env, dim, dim, NetworkConfig(hidden=hidden))
    with torch.no_grad():
        for weight in network.parameters():
            weight += 0.2 * torch.randn_like(weight)
    network.scale.copy_(torch.logspace(-2, 1, dim))
    return network


def assert_near(found, wanted):
    assert (found - wanted).norm() <= 1e-4 * wanted.norm() + 1e-6


@pytest.mark.parametrize("sizes", [[1], [4], [3, 2], [9, 5, 7]], ids=str)  # of each dimension
@pytest.mark.parametrize(("hidden", "dim"), [([37], 1), ([8, 70, 16], 11)], ids=str)
def test_psi_of_an_action_and_its_gradients_are_those_of_its_choices(sizes, hidden, dim):
    network, rows = psi_network(hidden, sum(sizes), dim), torch.arange(101)
    state, z = torch.randn(101, hidden[0], requires_grad=True), torch.randn(101, dim)
    z[0] = 0  # the task with no reward
    starts = np.cumsum([0, *sizes[:-1]])
    action = torch.stack([torch.randint(size, (101,)) for size in sizes], 1) + torch.tensor(starts)
    wanted = network.of_choices(state, z)[rows[:, None], action].mean(1)
    assert_near(found := network.of_action(state, z, action.squeeze(1)), wanted)
    pull = torch.randn_like(wanted)
    leaves = [state, *(w for name, w in network.named_parameters() if "encoder" not in name)]
    grads = (torch.autograd.grad(each, leaves, pull) for each in (found, wanted))
    for ours, theirs in zip(*grads, strict=True):
        assert_near(ours, theirs)


def test_psi_of_more_rows_than_fit_the_cache_is_the_same():
    network, state, z = psi_network([512, 20], 4, 3), torch.randn(300, 512), torch.randn(300, 3)
    whole = network.of_choices(state, z)
    with torch.no_grad():
        assert_near(network.of_choices(state, z), whole)


def test_a_nan_in_the_first_layer_reaches_psi():
    network, action = psi_network([32, 32], 2, 2), torch.zeros(8, dtype=torch.long)
    network.z_shift.weight.data[0, 0] = torch.nan
    assert network.of_action(torch.randn(8, 32), torch.randn(8, 2), action).isnan().all()


@given(st.lists(st.booleans(), min_size=1, max_size=30), st.integers(1, 8))
def test_the_unrolled_gru_and_its_gradients_are_torchs(resets, window):
    torch.manual_seed(0)
    gru, inputs = nn.GRU(3, 4).double(), doubles(len(resets), 3)
    follows = ~torch.tensor(resets)
    follows[::window] = False
    runs_of_steps = inputs.tensor_split((~follows).nonzero()[1:, 0])
    theirs = torch.cat([gru(each)[0] for each in runs_of_steps])
    ours = unroll(gru, inputs, follows, window)
    assert_same_with_gradients(ours, theirs, [inputs, *gru.parameters()])
