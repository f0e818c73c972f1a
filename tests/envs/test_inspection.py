import pytest
import runs

import sfdist
from sfdist.config.schema import EnvConfig
from sfdist.envs.factory import EnvFactory
from sfdist.envs.inspection import inspect_or_refuse


def warnings_of(env_id, may_refuse=True, **kwargs):
    factory = EnvFactory(EnvConfig(id=env_id, kwargs=kwargs), takes_scalar=True)
    return inspect_or_refuse(factory, may_refuse)


@pytest.mark.parametrize(
    "env_id",
    [
        *("four-room-v0", "deep-sea-treasure-v0", "fruit-tree-v0", "minecart-v0", "fishwood-v0"),
        *("breakable-bottles-v0", "resource-gathering-v0", "mo-mountaincar-v0", "Taxi-v3"),
        *("FrozenLake-v1", "Blackjack-v1", "CartPole-v1", "sfdist/Scavenger-v0", "toys:Nested-v0"),
        *("orchard:Orchard-v0", "toys:Dice-v0", "toys:Drifting-v0", "hidden:OwnGenerator-v0"),
    ],
)
def test_a_sound_environment_gets_no_warning(env_id):
    assert warnings_of(env_id) == []


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("Fading", "keeps state from one episode to the next, perhaps in Fading"),
        ("OneSeed", "ignores the seed"),
        ("Unseeded", "ignores the seed"),
        ("Noisy", "does not repeat from its seed"),
        ("ShortTreasure", "ends episodes after 4 steps"),
    ],
)
def test_hidden_state_is_named(name, words):
    (warning,) = warnings_of(f"hidden:{name}-v0")
    assert words in warning


@pytest.mark.parametrize(
    ("name", "kwargs", "words"),
    [
        ("Normalised", {}, "wrapper NormalizeObservation.*Drop it"),
        ("Clock", {}, "share state.*env.single_instance=true"),
        ("Clock", {"is_strict": True}, "already running.*env.single_instance=true"),
    ],
)
def test_what_would_surely_be_wrong_is_refused_unless_the_run_has_begun(name, kwargs, words):
    with pytest.raises(sfdist.SfdistError, match=words):
        warnings_of(f"hidden:{name}-v0", **kwargs)
    assert len(warnings_of(f"hidden:{name}-v0", may_refuse=False, **kwargs)) == 1


def test_a_single_instance_serves_training_and_evaluation_in_turn(tmp_path):
    clock = "env.id=hidden:Clock-v0", "env.kwargs.is_strict=true", "env.single_instance=true"
    tests = "evaluation.tasks=[[1, 0], [0, 1]]", "evaluation.every_steps=100", "total_steps=700"
    config = runs.small(*clock, *tests, f"run_dir={tmp_path}")
    assert sfdist.train(config).summary["eval/undiscounted_return"] == 6
    lengths = [row.get("collect/episode_length", 6) for row in runs.rows(tmp_path)]
    assert set(lengths) == {6}
