"""From a file to checked trials, with no cluster."""

import pytest
import runs

from sfdist.base.errors import InputError, SfdistError
from sfdist.cli import main
from sfdist.config.sweep import load_sweep
from sfdist.jobs.collect import collect
from sfdist.storage import run_folder
from sfdist.sweeps.job import as_resumed, check_trials
from sfdist.sweeps.trials import expand
from sfdist.sweeps.worker import Assignment
from sfdist.training.plan import Plan

SEEDS = "parameters:\n  seed: {values: [0, 1]}\n"


@pytest.fixture
def trials(tmp_path):
    def of(text, *settings):
        (path := tmp_path / "sweep.yaml").write_text(text, encoding="utf-8")
        return expand(load_sweep(path, [f"run_dir={tmp_path}/out", *settings]), "sweep")[1]

    return of


def names(trials):
    return [trial.folder.name for trial in trials]


def test_a_grid_crosses_variants_and_parameters_seed_by_seed(trials):
    found = trials(
        "base: fruit-tree\noverrides: {total_steps: 5e3, gamma: 0.5}\n"
        "variants:\n  plain:\n  small: {network: {hidden: [8]}, gamma: 0.7}\n"
        + SEEDS
        + "  learner.learning_rate: {values: [1e-3]}\n  gpi.samples: {value: 3}\n",
        "collectors.count=0",
    )
    assert names(found) == [
        f"variant={variant},learner.learning_rate=0.001,seed={seed}"
        for seed in (0, 1)
        for variant in ("plain", "small")
    ]
    plain, small = (trial.config for trial in found[2:])
    assert (plain.gamma, small.gamma, small.network.hidden, small.seed) == (0.5, 0.7, [8], 1)
    assert (small.env.id, small.total_steps, small.gpi.samples) == ("fruit-tree-v0", 5000, 3)
    assert (small.collectors.count, small.wandb.group) == (0, "out")
    assert small.wandb.job_type == found[3].setting == "small, learner.learning_rate=0.001"
    assert plain.wandb.job_type == "plain, learner.learning_rate=0.001"


def test_folders_survive_more_seeds_another_order_and_another_spelling(trials):
    before = trials(SEEDS + "  gamma: {values: [0.9, 5e-1]}\n  gpi.samples: {values: [4]}")
    after = trials(
        "\ufeffparameters:\r\n  gpi: {parameters: {samples: {values: ['4']}}}\r\n"
        "  gamma: {values: ['0.5', 0.90]}\r\n  seed: {values: [7]}\r\nvariants:\r\n",
        "parameters.seed.values=[2, 1, 0]",
    )
    assert set(names(before)) < set(names(after))
    assert len(after) == 6


def test_more_samples_keep_the_earlier_ones_and_each_gets_every_seed(trials):
    text = "method: random\nseeds: [3, 4]\nparameters:\n  gamma: {min: 0.5, max: 0.9}"
    few, more = (trials(text, f"num_samples={count}") for count in (3, 5))
    assert (len(few), len(more), len({trial.setting for trial in more})) == (6, 10, 5)
    assert set(names(few)) < set(names(more))


def test_a_small_space_gives_no_trial_twice(trials):
    assert names(trials("method: random\nnum_samples: 9\n" + SEEDS)) == ["seed=0", "seed=1"]


def test_odd_names_get_folders_of_their_own_inside_the_sweeps(trials, tmp_path):
    odd = ["../a", "..|a", "é" * 300, "é" * 301]
    found = trials("variants:\n" + "".join(f"  '{name}':\n" for name in odd))
    assert [trial.setting for trial in found] == odd
    for trial in found:
        assert trial.folder.parent == tmp_path / "out"
        trial.folder.mkdir(parents=True)


def test_a_base_is_found_beside_the_sweeps_file(trials, tmp_path):
    (tmp_path / "mine.yaml").write_text("gamma: 0.25")
    assert trials("base: mine.yaml")[0].config.gamma == 0.25


def test_only_trials_with_the_same_validation_tasks_compete(trials):
    text = "parameters:\n  gamma: {values: [0.5, 0.6]}\n  gpi.samples: {values: [2, 3]}"
    first, second, third, _ = check_trials(trials(text, "env.id=toys:Fork-v0"), validates=True)
    assert first == second != third


def test_random_mdps_compete_only_with_the_same_draw(trials):
    text = "command: model-features\nseeds: [0, 1]\nparameters: {dim: {values: [4, 5]}}"
    found = trials(text, "mdp=random")
    contests = check_trials(found, validates=True)
    assert len(set(contests)) == 2
    assert len({(c, trial.config.seed) for c, trial in zip(contests, found, strict=True)}) == 2


def test_a_new_setting_competes_with_those_that_have_run(trials):
    old, new = trials("parameters: {gpi.samples: {values: [2, 3]}}", "env.id=toys:Fork-v0")
    started = old.config.model_copy(deep=True)
    started.env.max_episode_steps = Plan.check(started).factory.time_limit
    old.folder.mkdir(parents=True)
    run_folder.write_config(old.folder, started)
    (old.folder / "metrics.jsonl").touch()
    assert len(set(check_trials([old, new], validates=True))) == 1


def test_a_variants_kwargs_join_those_of_the_overrides(trials):
    (trial,) = trials("overrides: {env.kwargs: {a: 1, b: 2}}\nvariants: {x: {env.kwargs: {a: 3}}}")
    assert trial.config.env.kwargs == {"a": 3, "b": 2}


def test_a_methods_keys_go_to_the_trials_and_the_way_to_search_to_the_sweep(trials):
    text = "parameters: {gamma: {min: 0.5, max: 0.9}}"
    of_trials = "method.kind=sfdist.methods.usfa:Usfa", "method.kwargs.softness=0.5"
    found = trials(text, "method=random", "num_samples=3", *of_trials)
    assert len({trial.config.gamma for trial in found}) == 3
    for method in (trial.config.method for trial in found):
        assert (method.kind, method.kwargs) == ("sfdist.methods.usfa:Usfa", {"softness": 0.5})


def test_one_item_of_a_list_can_be_swept(trials):
    text = "overrides: {network.hidden: [8, 8]}\nparameters:\n  network.hidden[0]: {values: [4]}"
    assert trials(text)[0].setting == "network.hidden[0]=4"


@pytest.mark.slow
@pytest.mark.parametrize(
    "path", [p for p in runs.ROOT.glob("configs/sweeps/*") if "wandb" not in p.name]
)
def test_each_shipped_sweep_passes_its_checks(path, trials, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if "zero-shot" in path.name:
        collect("four-rooms-grid", ["out=data/grid", "steps=100"])
    if "walker" in path.name:
        collect("walker", ["out=data/walker", "steps=640"])
    found = trials(path.read_text())
    assert len(check_trials(found, validates="asha" in path.read_text())) >= 12


@pytest.mark.parametrize(
    ("text", "setting", "message"),
    [
        ("paramters: {}", None, "Did you mean parameters?"),
        ("parameters: {seed: [0, 1]}", None, "parameters.seed: write {values"),
        ("parameters: {seed: {valeus: [0]}}", None, "Did you mean values?"),
        ("parameters: {seed: {values: []}}", None, "parameters.seed: values"),
        ("parameters: {seed: {values: [1, '1']}}", None, "seed=1 twice"),
        ("parameters: {sead: {values: [0]}}", None, "Did you mean seed?"),
        ("parameters: {gamma: {values: [0.5, 7]}}", None, "(in the trial gamma=7)"),
        ("parameters: {gamma: {min: 0.1, max: 0.9}}", None, "too many values for a grid"),
        ("parameters: {gamma: {distribution: unifrom}}", None, "Did you mean uniform?"),
        ("parameters: {gamma: {min: 2, max: 1}}", None, "is above max"),
        (
            "parameters: {seed: {min: 0, max: 999}, gpi.samples: {min: 1, max: 99}}",
            None,
            "99,000 trials",
        ),
        ("parameters: {run_dir: {values: [a]}}", None, "names each trial's folder"),
        ("parameters: {env.id: {values: [toys:Fork-v0, Frok-v0]}}", None, "Frok-v0"),
        ("total_steps: 1000", None, "goes under overrides"),
        ("method: random", None, "num_samples"),
        ("method: {kind: usfa}", None, "goes under overrides"),
        ("method: bayes", None, "'grid' or 'random'"),
        ("metric: {name: eval/regret}", None, "metric.goal"),
        ("early_terminate: {eta: 2}", None, "early_terminate.type"),
        ("early_terminate: {type: asha}\nbase: four-rooms-grid", None, "validation needs"),
        (SEEDS, "seed=3", "both parameters and the command line"),
        (SEEDS + "variants: {a: {seed: 1}}", None, "both parameters and variants"),
        ("- 1", None, "must hold `key: value` lines"),
    ],
)
def test_bad_input_is_refused_before_any_folder_is_left(tmp_path, capsys, text, setting, message):
    (path := tmp_path / "sweep.yaml").write_text(text)
    assert main(["sweep", str(path), f"run_dir={tmp_path}/out", *filter(None, [setting])]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_new_seed_takes_the_saved_values_of_its_setting(trials):
    old, _ = trials("seeds: [0]\nvariants: {a: {gamma: 0.5}, b: }")
    old.folder.mkdir(parents=True)
    run_folder.write_config(old.folder, old.config)
    (old.folder / "metrics.jsonl").touch()
    with pytest.raises(InputError, match="could not be compared"):
        as_resumed(trials("seeds: [0]\nvariants: {a: , b: }"))
    found = as_resumed(trials("seeds: [1, 0]\nvariants: {a: }"))
    assert [(t.config.seed, t.config.gamma) for t in found] == [(0, 0.5), (1, 0.5)]
    assert all(trial.config.run_dir == trial.folder for trial in found)


def test_text_labels_a_trial_as_typed(trials):
    text = "overrides: {env.id: 'hidden:Labelled-v0'}\nvariants: {1.10: , no: }\n"
    found = trials(text + "parameters: {env.kwargs.level: {values: [010, 1.50]}}")
    labels = {
        f"{name}, env.kwargs.level={level}" for name in ("1.10", "no") for level in ("010", "1.50")
    }
    assert {trial.setting for trial in found} == labels


def test_a_misspelt_metric_is_said_at_the_start(tmp_path, capsys):
    (path := tmp_path / "sweep.yaml").write_text("metric: {name: eval/scor, goal: maximize}")
    assert main(["sweep", str(path), f"run_dir={tmp_path}/out", "env.id=Frok-v0"]) == 2
    assert "no run logs eval/scor. Did you mean eval/score?" in capsys.readouterr().out


def test_a_node_that_cannot_see_the_sweeps_folder_does_not_make_its_own(trials, tmp_path):
    with pytest.raises(SfdistError, match="is not visible on"):
        Assignment(trials(SEEDS)[0], None, [], None, {}).carry_out()
    assert not (tmp_path / "out").exists()
