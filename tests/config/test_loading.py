from pathlib import Path

import numpy as np
import pydantic
import pytest

import sfdist
from sfdist.base.errors import InputError, SfdistWarning
from sfdist.config.changes import continuing, given_settings
from sfdist.config.loading import presets, validate
from sfdist.storage import run_folder

CLEAN = "total_steps: 1000000\nlearner:\n  learning_rate: 0.0003\n"


def load(tmp_path, text, *overrides):
    (tmp_path / "my.yaml").write_bytes(text.encode())
    return sfdist.load_config(tmp_path / "my.yaml", *overrides)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "total_steps: 1e6 # a million\nlearner: {learning_rate: 3e-4}\nenv:\ntasks:\n  kwargs:\n",
        "total_steps: 1_000_000\nlearner.learning_rate: '3e-4'\nlearner:\n",
        '{"total_steps": "1e6", "learner": {"learning_rate": 0.0003}}',
    ],
)
def test_files_as_people_type_them(tmp_path, text):
    assert load(tmp_path, text) == load(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\nseed: 2\n", r"my.yaml, line 2: .*duplicate key seed"),
        ("env:\n\tid: x\n", r"my.yaml, line 2: .*tab"),
        ("env: {id: x\n", r"my.yaml, line \d: malformed YAML"),
        ("env.id: a\nenv: {id: b}\n", r"my.yaml, line 1: env.id is given twice"),
        ("- seed\n", r"my.yaml: must hold `key: value` lines"),
        ("5\n", r"my.yaml: "),
        (
            "lerner:\n  batch_size: 3\n",
            r"lerner.batch_size: no such key. Did you mean learner.batch",
        ),
        ("seed: yes\n", "seed: must be a number"),
        ("total_steps: 1.5\n", "total_steps: should be a valid integer"),
        ("gamma: .nan\n", "gamma: "),
        ("env: four-room-v0\n", "env: is a section of keys such as env.id"),
    ],
)
def test_faults_in_a_file_are_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, text)


def test_overrides_in_the_forms_that_shells_and_wandb_send(tmp_path):
    config = load(
        tmp_path,
        CLEAN + "env: {max_episode_steps: 5, kwargs: {a: 1}}\n",
        "--learner.target_rate=1e-02",
        "--env.max_episode_steps=None",
        "--env.kwargs={'flag': False}",
        "env.kwargs.name=${HOME}",
        "run_dir=007",
        "wandb.name=a: b # c",
    )
    assert (config.learner.target_rate, config.learner.learning_rate) == (0.01, 0.0003)
    assert config.env.max_episode_steps is None
    assert config.env.kwargs == {"a": 1, "flag": False, "name": "${HOME}"}
    assert (config.run_dir, config.wandb.name) == (Path("007"), "a: b # c")


def test_a_new_kind_drops_the_old_kinds_keys(tmp_path):
    text = "tasks: {kind: fixed, fixed: [[1, 2]]}"
    assert load(tmp_path, text, "tasks.kind=simplex").tasks.fixed is None
    assert load(tmp_path, text, "tasks.kind=fixed").tasks.fixed == [[1, 2]]


def test_a_runs_own_config_reads_back_the_same(tmp_path):
    config = sfdist.Config(wandb={"name": "1e3", "group": "é: no"}, env={"kwargs": {"x": "1e-3"}})
    run_folder.write_config(tmp_path, config)
    assert sfdist.load_config(tmp_path / "config.yaml") == config


@pytest.mark.parametrize(
    ("name", "gamma", "kind"),
    [
        ("four-room", 0.95, "sphere"),
        ("deep-sea-treasure", 0.99, "simplex"),
        ("fruit-tree", 0.99, "simplex"),
        ("minecart", 0.98, "simplex"),
    ],
)
def test_presets(name, gamma, kind):
    config = sfdist.load_config(name)
    assert name in presets()
    assert (config.env.id, config.gamma, config.tasks.kind) == (f"{name}-v0", gamma, kind)


def test_learned_features_have_their_own_defaults_unless_a_key_is_set():
    learned = sfdist.load_config(None, "features.kind=reward", "learner.batch_size=512")
    assert (learned.learner.optimiser, learned.learner.batch_size) == ("adam", 512)
    assert (learned.network.hidden, learned.trace_steps) == ([256, 256], 1)
    assert sfdist.load_config().learner.optimiser == "soap"


def test_defaults_follow_the_kind_however_and_whenever_it_was_set():
    def resolved(config):
        return validate(sfdist.Config, given_settings(config))

    assigned, undone = sfdist.Config(), sfdist.load_config(None, "features.kind=hilp")
    assigned.features.kind, undone.features.kind = "hilp", "given"
    assert resolved(assigned) == sfdist.load_config(None, "features.kind=hilp")
    assert resolved(undone) == sfdist.Config()
    assigned.network.hidden.append(7)
    assigned.env.kwargs["size"] = 3
    found = resolved(assigned)
    assert (found.network.hidden, found.env.kwargs) == ([128, 128, 128, 7], {"size": 3})


def test_saved_shards_give_way_to_fewer_collectors():
    earlier = sfdist.load_config(None, "collectors.count=4", "replay.shards=3")
    for count, shards in ((0, 1), (2, 2), (9, 3)):
        config = sfdist.load_config(None, f"collectors.count={count}")
        assert continuing(config, earlier).replay.shards == shards


def test_a_section_of_another_config_and_a_list_changed_in_place_count_as_given():
    learned, changed = sfdist.load_config(None, "features.kind=hilp"), sfdist.Config()
    assert sfdist.Config(network=learned.network).network.hidden == [256, 256]
    assert learned.network.hidden == [256, 256]
    changed.network.hidden[:] = 256, 256
    assert given_settings(changed)["network"] == {"hidden": [256, 256]}


@pytest.mark.parametrize("text", ["1.10", "12:30", "010", "no", "1e3", "2026-01-02", "1_0", "0x1F"])
def test_text_stays_as_typed_and_reads_back(tmp_path, text):
    file = f"wandb: {{name: {text}}}\nenv: {{id: 'hidden:Labelled-v0', kwargs: {{level: {text}}}}}"
    config = load(tmp_path, file, f"--env.kwargs.tag={text}", "env.kwargs.size=3")
    assert (config.wandb.name, config.env.kwargs) == (text, {"level": text, "tag": text, "size": 3})
    run_folder.write_config(tmp_path, config)
    (tmp_path / "starts.jsonl").touch()
    assert sfdist.load_config(tmp_path / "config.yaml").env == config.env


def test_an_argument_that_takes_no_text_gets_its_number(tmp_path):
    numbers = "env.kwargs={rate: 1e-3, count: 010, flag: no}", "env.kwargs.level=a #1", "seed=010"
    config = load(tmp_path, "env.id: hidden:Labelled-v0", *numbers)
    assert config.env.kwargs == {"rate": 0.001, "count": 10, "flag": False, "level": "a #1"}
    assert config.seed == 10


def test_a_long_list_of_tasks_reads_back(tmp_path):
    tasks = np.random.default_rng(0).random((500, 64)).tolist()
    config = sfdist.Config(tasks={"kind": "fixed", "fixed": tasks}, evaluation={"tasks": tasks})
    run_folder.write_config(tmp_path, config)
    assert sfdist.load_config(tmp_path / "config.yaml") == config


def test_aliases_work_but_cannot_pass_the_limits(tmp_path):
    assert load(tmp_path, "env: {kwargs: {a: &x [1], b: *x}}").env.kwargs == {"a": [1], "b": [1]}
    doubling = "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9))
    for text, limit in (("a0: &a0 [1]\n" + doubling, "values"), ("a: &a [*a]", "levels")):
        with pytest.raises(InputError, match=f"limit of .* {limit}"):
            load(tmp_path, text)


def test_an_empty_file_is_warned_of(tmp_path):
    with pytest.warns(SfdistWarning, match="is empty"):
        assert load(tmp_path, "# nothing yet\n") == sfdist.Config()


@pytest.mark.parametrize("kind", [sfdist.SfdistError, pydantic.ValidationError])
def test_a_bad_config_raises_our_error_and_pydantics(kind):
    with pytest.raises(kind, match="gamma"):
        sfdist.Config(gamma=2)
    with pytest.raises(kind, match="batch_size"):
        sfdist.Config().learner.batch_size = 0
    with pytest.raises(kind, match="needs tasks"):
        sfdist.Config(tasks={"fixed": [[1]]})


def test_what_an_argument_of_unknown_type_got_it_still_gets(tmp_path):
    given = (
        "env.kwargs={level: false, month: 08, limit: .inf}",
        "env.kwargs.ids=[007, 1.10]",
        "seed=08",
    )
    config = load(tmp_path, "env.id: hidden:Labelled-v0", *given)
    kwargs = {"level": False, "month": "08", "limit": np.inf, "ids": ["007", "1.10"]}
    assert (given_settings(config)["env"]["kwargs"], config.seed) == (kwargs, 8)
    assert load(tmp_path, "env.id: hidden:Labelled-v0", "env.kwargs.level=[1]").env.kwargs == {
        "level": [1]
    }
