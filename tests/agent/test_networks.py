import numpy as np
import pytest
import runs
import torch
from gymnasium import spaces

from sfdist.agent.model import ModelSpec, build_model
from sfdist.base.errors import InputError
from sfdist.config.schema import NetworkConfig
from sfdist.data.observations import ObservationLayout
from sfdist.data.tensors import to_tensors
from sfdist.nets.encoders import build_encoder
from sfdist.nets.encoders.grids import GridEncoder, ImageEncoder, TileEncoder
from sfdist.nets.standardiser import Standardiser, observing


def encode(space, observations, **settings):
    layout = ObservationLayout(space)
    encoder = build_encoder(layout, NetworkConfig(hidden=[8], **settings))
    has_cnn = any(isinstance(each, GridEncoder | ImageEncoder | TileEncoder) for each in encoder)
    with observing(encoder):
        return encoder(to_tensors(layout.pack(observations))), has_cnn


@pytest.mark.parametrize(
    ("space", "is_grid"),
    [
        (spaces.Box(0, 255, (200, 120, 3), np.uint8), True),
        (spaces.Box(0, 255, (4, 84, 84), np.uint8), True),
        (spaces.Box(0, 255, (4, 20, 30, 3), np.uint8), True),
        (spaces.Box(0, 255, (7, 7, 3), np.uint8), True),
        (spaces.Box(0, 1, (7, 7, 12)), True),
        (spaces.Box(0, 5, (6, 9), np.uint16), True),
        (spaces.MultiBinary((5, 5)), True),
        (spaces.Box(0, 1, (2, 9)), False),
        (spaces.Box(0, np.inf, (9,)), False),
        (spaces.Box(0, 1, ()), False),
        (spaces.Discrete(1000, start=-3), False),
    ],
    ids=str,
)
def test_the_space_picks_an_encoder_that_tells_observations_apart(space, is_grid):
    space.seed(0)
    encoded, has_cnn = encode(space, [space.sample(), space.sample()])
    assert has_cnn == is_grid
    assert encoded.shape == (2, 8)
    assert not torch.allclose(*encoded)


def test_mlp_overrides_the_choice():
    assert not encode(spaces.Box(0, 1, (5, 5)), [np.zeros((5, 5))], encoder="mlp")[1]


def test_observations_beyond_their_space_stay_distinct():
    encoded, _ = encode(spaces.Discrete(3), [-1, 0, 2, 3, 4])
    assert len(encoded.unique(dim=0)) == 5


def test_the_standardiser_holds_the_moments_of_all_that_it_trained_on():
    data = 100 + torch.arange(24.0).reshape(3, 4, 2) ** 2
    standardise = Standardiser(2)
    with observing(standardise):
        for batch in data:
            standardise(batch)
    standardise(data[0] + 1000)
    torch.testing.assert_close(standardise.mean.float(), data.mean((0, 1)))
    torch.testing.assert_close(standardise.variance.float(), data.var((0, 1), correction=0))


def test_rescaling_the_head_keeps_its_predictions():
    spec = runs.plan().spec
    psi = runs.random_snapshot(spec).to_model(spec).psi
    inputs = [torch.tensor([-1, 1])], torch.eye(2)[:, None]
    before = psi(*inputs)
    psi.rescale(torch.tensor([0.001, 300.0]))
    torch.testing.assert_close(psi(*inputs), before)


def test_a_penalty_on_the_gradient_in_the_observation_trains_the_knots():
    encoder = build_encoder(ObservationLayout(spaces.Box(-1, 1, (2,))), NetworkConfig(hidden=[8]))
    obs = torch.tensor([[0.1, -0.7], [0.9, 0.3]], requires_grad=True)
    encoded = encoder.eval()([obs])
    torch.testing.assert_close(encoded, encoder([obs.detach()]))
    torch.autograd.grad(encoded.sum(), obs, create_graph=True)[0].square().sum().backward()
    assert encoder[0].knot_codes.grad.any(1).sum() == 8  # two knots for each of four values


def test_gymnasiums_stack_of_vectors_shows_its_speeds_and_a_saved_agent_keeps_its_encoder():
    stack = "env.wrappers=[{id: gymnasium.wrappers:FrameStackObservation, kwargs: {stack_size: 4}}]"
    spec = runs.plan("env.id=sfdist/LinearQuadratic-v0", stack).spec
    leaf = torch.tensor([1.0, 2, 4, 7])[None, :, None].expand(1, 4, 4)
    assert build_model(spec).psi.encode([leaf])[0, ::4].tolist() == [1, 2, 3, 5]  # 7 is clipped
    older = spec.to_json()
    del older["env"]["encoder"], older["method"], older["settings"]
    assert isinstance(build_model(ModelSpec.from_json(older)).psi.encoder[0][0], GridEncoder)
    with pytest.raises(InputError, match="stacks its frames already"):
        runs.plan("env.id=sfdist/LinearQuadratic-v0", stack, "network.memory=stack")


@pytest.mark.parametrize(
    "shape", [(3, 17, 30), (17, 30), (2, 17, 30, 3), (2, 3, 17, 30), (5, 6, 2)]
)
def test_every_pixel_of_a_picture_counts(shape):
    torch.manual_seed(0)
    pictures = 200 * np.eye(np.prod(shape) + 1, np.prod(shape), dtype=np.uint8).reshape(-1, *shape)
    encoded, _ = encode(spaces.Box(0, 255, shape, np.uint8), pictures)
    assert (encoded[:-1] != encoded[-1]).any(1).all()
