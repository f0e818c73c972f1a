"""Stopping a run in one process, and going on with it."""

import json
import resource
import shutil
import signal
from itertools import pairwise

import numpy as np
import pytest
import runs
from processes import Running

import sfdist
from sfdist.agent.saved import read_agent
from sfdist.base.errors import SfdistWarning
from sfdist.training.recording import Recorder

SHORT = ("total_steps=900", "evaluation.num_tasks=2", "evaluation.episodes=1")


def train(run_dir, *settings):
    return sfdist.train(runs.small(f"run_dir={run_dir}", *SHORT, *settings))


@pytest.fixture
def stop_at(monkeypatch):
    def stop(steps, run_dir, *settings):
        collected = Recorder.collected

        def collected_then_signal(self, report):
            collected(self, report)
            if self.progress.env_steps >= steps:
                signal.raise_signal(signal.SIGTERM)

        with monkeypatch.context() as patch, pytest.raises(SystemExit, match="143"):
            patch.setattr(Recorder, "collected", collected_then_signal)
            train(run_dir, *settings)

    return stop


def final_state(run_dir):
    """The checksums of everything that was saved: weights, optimisers, replay and generators."""
    return json.loads(max(run_dir.glob("checkpoints/*/manifest.json")).read_text())


@pytest.mark.parametrize(
    "settings",
    [
        (
            "env.id=four-room-v0",
            "replay.capacity=1000",
            "total_steps=1500",
            "env.max_episode_steps=20",
        ),
        *runs.slow(
            ("env.id=toys:Nested-v0", "env.kwargs.global_noise=1", "features.kind=model"),
            (
                *("env.id=sfdist/FourRoomsGrid-v0", "evaluation.goals=[3]", "features.kind=hilp"),
                *("features.dim=4", "features.freeze_after_steps=600", "env.max_episode_steps=10"),
            ),
            ("network.encoder=toys:Lookup", "network.encoder_kwargs.size=6"),
            ("env.id=sfdist/LinearQuadratic-v0", "env.max_episode_steps=20"),
        ),
    ],
)
def test_a_stopped_run_ends_bit_for_bit_as_an_undisturbed_one(tmp_path, stop_at, settings):
    settings += ("replay.samples_per_insert=4",)
    whole = train(tmp_path / "whole", *settings)
    for steps in (1, 300, 800):
        stop_at(steps, tmp_path / "stopped", *settings)
    resumed = train(tmp_path / "stopped", *settings)
    assert resumed.summary | {"wall_s": 0} == whole.summary | {"wall_s": 0}
    ours, theirs = (final_state(run.run_dir)["sha256"] for run in (resumed, whole))
    assert ours == theirs
    runs.assert_one_history(resumed.run_dir, whole.summary["env_steps"])


@pytest.mark.slow
def test_a_killed_run_goes_on_and_keeps_a_second_process_out(tmp_path):
    settings = ("total_steps=3000", "checkpoint.every_s=0.01")
    run_dir = tmp_path / "a run é"
    with Running(run_dir, *runs.SMALL, *SHORT, *settings) as run:
        run.wait_until(lambda: run.saved_steps > 500)
        run.signal(signal.SIGSTOP)
        with pytest.raises(sfdist.SfdistError, match="another process is running"):
            train(run_dir, *settings)
    with (run_dir / "metrics.jsonl").open("a") as file:
        file.write('{"env_steps": 9')
    moved = run_dir.rename(tmp_path / "moved")
    sfdist.train(moved / "config.yaml")
    assert final_state(moved) == final_state(train(tmp_path / "whole", *settings).run_dir)
    runs.assert_one_history(moved, 3000)


def test_a_damaged_checkpoint_gives_way_to_the_one_before(tmp_path):
    whole = final_state(train(tmp_path).run_dir)
    replay = max(tmp_path.glob("checkpoints/*/replay-0.npz"))
    replay.write_bytes(replay.read_bytes()[:-1])
    with pytest.warns(SfdistWarning, match="replay-0.npz. Falling back to 000001"):
        train(tmp_path)
    assert final_state(tmp_path) == whole
    runs.assert_one_history(tmp_path, 900)


def test_a_full_disk_keeps_the_last_checkpoint(tmp_path, stop_at):
    stop_at(300, tmp_path)
    saved, limits = (
        runs.contents(tmp_path / "checkpoints"),
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, limits[1]))
    try:
        with pytest.raises(sfdist.SfdistError, match=r"is full.*step-320, is kept"):
            train(tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert runs.contents(tmp_path / "checkpoints") == saved
    assert train(tmp_path).summary["env_steps"] == 900


@pytest.mark.parametrize("name", ["format-1", "format-2"])
def test_a_finished_run_says_so_and_is_left_alone(tmp_path, capsys, name):
    run_dir = shutil.copytree(runs.ROOT / "tests/fixtures" / name, tmp_path / name)
    (run_dir / ".lock").touch()
    before = runs.contents(run_dir)
    result = sfdist.train(sfdist.load_config(run_dir / "config.yaml", f"run_dir={run_dir}"))
    assert "already finished" in capsys.readouterr().out
    assert result.summary == json.loads((run_dir / "summary.json").read_text())
    assert runs.contents(run_dir) == before


def test_a_run_of_format_2_goes_on_with_a_word_on_changed_code(tmp_path, capsys):
    run_dir = shutil.copytree(runs.ROOT / "tests/fixtures/format-2", tmp_path / "run")
    (run_dir / "starts.jsonl").write_text('{"code": {"torch": "1.0"}}\n')
    sfdist.train(
        sfdist.load_config(run_dir / "config.yaml", f"run_dir={run_dir}", "total_steps=800")
    )
    assert "torch was 1.0 and is 2." in capsys.readouterr().out
    assert [row.get("env_steps") for row in runs.rows(run_dir, "starts.jsonl")] == [None, 640]
    runs.assert_one_history(run_dir, 800)


@pytest.mark.parametrize(
    "setting",
    ["gamma=0.6", "seed=1", "total_steps=4000", "network.hidden=[8]", "env.max_episode_steps=3"],
)
def test_a_change_that_would_spoil_the_run_is_refused_by_its_key(fork_run, setting):
    before = runs.contents(fork_run.run_dir)
    with pytest.raises(sfdist.SfdistError, match=f"^{setting.partition('=')[0]}: was "):
        sfdist.train(sfdist.load_config(fork_run.run_dir / "config.yaml", setting))
    assert runs.contents(fork_run.run_dir) == before


@pytest.mark.parametrize("name", ["config.yaml", "metrics.jsonl"])
def test_a_folder_of_other_files_is_left_alone(tmp_path, name):
    (tmp_path / name).write_text("# mine")
    with pytest.raises(sfdist.SfdistError, match=f"holds (a )?{name}"):
        train(tmp_path)
    assert (tmp_path / name).read_text() == "# mine"


@pytest.mark.slow
def test_a_longer_run_has_no_jump_in_its_rate_and_no_second_warm_up(tmp_path, capsys):
    settings = ("env.id=toys:Ring-v0", "features.kind=laplacian", "features.dim=4")
    first = train(tmp_path, *settings, "total_steps=640")
    before = len(runs.rows(tmp_path))
    train(tmp_path, *settings, "total_steps=6400")
    assert "raised from 640 to 6,400" in capsys.readouterr().out
    rows = [row for row in runs.rows(tmp_path)[before - 2 :] if "updates" in row]
    rates = [row["learner/learning_rate"] for row in rows]
    assert max(abs(later - rate) for rate, later in pairwise(rates)) < 0.1 * 0.001
    assert max(rates) > 0.5 * 0.001
    assert json.loads((tmp_path / "summary-step-640.json").read_text()) == first.summary


@pytest.mark.slow
def test_a_transferred_run_goes_on_without_its_source(tmp_path, stop_at):
    source = train(tmp_path / "source", "features.kind=model", "total_steps=200").run_dir
    settings = (f"features.source={source}", "features.freeze_after_steps=0")
    whole = train(tmp_path / "whole", *settings)
    stop_at(300, tmp_path / "stopped", *settings)
    shutil.rmtree(source)
    assert final_state(train(tmp_path / "stopped", *settings).run_dir) == final_state(whole.run_dir)


def test_a_stop_loses_no_kept_agent(tmp_path, stop_at):
    stop_at(400, tmp_path, "checkpoint.agent_every_steps=200")
    train(tmp_path, "checkpoint.agent_every_steps=200")
    assert [sfdist.load(tmp_path, step).env_steps for step in (200, 400, 600)] == [256, 448, 640]


def test_episodes_that_do_not_repeat_begin_anew_and_say_so(tmp_path, stop_at, capsys):
    stop_at(100, tmp_path, "env.id=toys:Drifting-v0")
    train(tmp_path, "env.id=toys:Drifting-v0")
    assert "4 episodes in progress did not repeat" in capsys.readouterr().out


@pytest.mark.slow
def test_a_key_that_is_not_given_keeps_the_runs_value(tmp_path, stop_at):
    own = "learner.learning_rate=0.001", "env.id=toys:OneState-v0", "env.kwargs.pay=[2, 3]"
    whole = train(tmp_path / "whole", *own)
    stop_at(300, tmp_path / "stopped", *own)
    sfdist.train(sfdist.Config(run_dir=tmp_path / "stopped"))
    assert final_state(tmp_path / "stopped") == final_state(whole.run_dir)


def test_a_key_that_is_given_at_its_default_is_still_a_change(fork_run):
    with pytest.raises(sfdist.SfdistError, match=r"^gamma: was 0.5"):
        sfdist.train(sfdist.Config(run_dir=fork_run.run_dir, gamma=0.95))


def test_a_methods_settings_are_saved_and_resumed(tmp_path):
    def settings(*given):
        train(tmp_path, *given)
        return read_agent(tmp_path)[0].settings

    first = settings("total_steps=200", "method.kwargs.clips_psi=false")
    assert (first["clips_psi"], first["softness"]) == (False, 0.2)
    assert settings("total_steps=400", "method.kwargs.softness=0.2") == first
    assert np.isinf(read_agent(tmp_path)[1].weights["psi.bounds"]).all()
    for other in "clips_psi=true", "softness=0.3":
        with pytest.raises(sfdist.SfdistError, match=r"^method\.kwargs"):
            settings("total_steps=600", f"method.kwargs.{other}")


@pytest.mark.parametrize(
    ("folder", "old", "new", "key"),
    [
        (None, "gamma: 0.5", "gamma: 0.9", "gamma"),
        (None, "optimiser: soap", "optimiser: adam", "learner.optimiser"),
        (None, "z_spread: 0.3", "z_spread: 0.1", "learner.z_spread"),
        ("format-2-unfinished/soap", "gamma: 0.8", "gamma: 0.9", "gamma"),
        ("format-2-unfinished/soap", "optimiser: soap", "optimiser: adam", "learner.optimiser"),
    ],
)
def test_an_edited_config_is_compared_with_the_checkpoint(
    fork_run, tmp_path, folder, old, new, key
):
    source = runs.ROOT / "tests/fixtures" / folder if folder else fork_run.run_dir
    path = shutil.copytree(source, tmp_path / "run") / "config.yaml"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(sfdist.SfdistError, match=f"^{key}: "):
        sfdist.train(sfdist.load_config(path, "total_steps=5000"))


def test_a_file_is_the_same_by_its_content_and_not_by_its_name(tmp_path):
    def saved(name, reward):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        np.savez(path, cumulants=np.eye(2), reward=reward)
        return f"evaluation.transitions={path}"

    first = train(tmp_path / "run", "total_steps=100", saved("left/steps.npz", [1, 0]))
    assert train(first.run_dir, "total_steps=100", saved("moved/renamed.npz", [1, 0])) == first
    for name in ("right/steps.npz", "left/steps.npz"):
        with pytest.raises(sfdist.SfdistError, match=r"evaluation.transitions: .* differs from"):
            train(first.run_dir, "total_steps=100", saved(name, [0, 1]))


@pytest.mark.slow
def test_another_source_of_the_same_name_is_refused(tmp_path):
    sources = [tmp_path / f"{seed}/source" for seed in (0, 1)]
    for seed, source in enumerate(sources):
        train(source, "features.kind=reward", "total_steps=100", f"seed={seed}")
    train(tmp_path / "run", "total_steps=100", f"features.source={sources[0]}")
    with pytest.raises(sfdist.SfdistError, match=r"features.source: .* differs from"):
        train(tmp_path / "run", "total_steps=100", f"features.source={sources[1]}")
