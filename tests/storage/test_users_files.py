"""sfdist deletes and overwrites only what it wrote."""

import base64
import hashlib
import re
import shutil

import folders
import pytest
import runs
import stored

import sfdist
from sfdist.base.errors import InputError
from sfdist.base.state import to_bytes
from sfdist.cli import main
from sfdist.storage import checkpoint, ownership, run_folder
from sfdist.storage.stores import store_at
from sfdist.storage.sweep_folder import Entry, Listing, require_room

MINE = b"a user's own"
LIKE_A_SEGMENT = f"{hashlib.sha256(MINE).hexdigest()}.npz"


@pytest.fixture(params=["disk", pytest.param("s3", marks=pytest.mark.system)])
def folder(request, tmp_path):
    return tmp_path if request.param == "disk" else request.getfixturevalue("prefix")


def add(folder, *names):
    for name in names:
        with store_at((folder / name).parent).staging() as staged:
            (staged / name.rpartition("/")[2]).write_bytes(MINE)


def files(folder):
    if hasattr(folder, "objects"):
        return {key: (folder / key).read_bytes() for key in folder.objects()}
    return {str(path.relative_to(folder)): data for path, data in runs.contents(folder).items()}


def save(run_dir, steps):
    with checkpoint.saving(run_dir, steps) as draft:
        draft.write("data", bytes([steps]))
        draft.keep_shared([draft.write_shared(bytes([steps]))])


@pytest.mark.parametrize(
    "name",
    [
        *("replay", "figures/task_map.png"),
        *("report.html", "report/results.csv", "report/learning.svg", "pareto_front.json"),
        *("labelled_steps.npz", "summary-step-5.json", "starts.jsonl", "config.yaml"),
        *("checkpoints/best/model.pt", "checkpoints/.partial-results/a", "agents/notes.txt"),
    ],
)
def test_a_new_run_refuses_what_it_would_replace_and_leaves_no_trace(folder, name):
    add(folder, name)
    with pytest.raises(InputError, match=re.escape(name.partition("/")[0])):
        sfdist.train(runs.small(f"run_dir={folder}"))
    assert files(folder) == {name: MINE}


def test_a_run_trains_on_a_data_set_in_its_own_replay_folder_and_keeps_it(tmp_path):
    stored.write_exorl(data := tmp_path / "replay", stored.episodes([8] * 30))
    before = files(data)
    settings = f"data.path={data}", f"run_dir={tmp_path}", "features.kind=reward", "total_updates=8"
    config = sfdist.load_config(None, *settings, "collectors.count=0", "wandb.mode=disabled")
    assert sfdist.train(config).summary["updates"] == 8
    assert files(data) == before


def test_another_programs_results_are_not_taken_for_a_run(tmp_path):
    add(tmp_path, "checkpoints/model.pt", "metrics.jsonl")
    (tmp_path / "config.yaml").write_text("seed: 1")
    before = files(tmp_path)
    with pytest.raises(InputError, match=r"config\.yaml"):
        sfdist.train(runs.small(f"run_dir={tmp_path}"))
    assert files(tmp_path) == before


def test_a_link_is_refused_unless_its_folder_is_empty(tmp_path):
    add(tmp_path, "data/episode.npz", "run/log.txt")
    (tmp_path / "run/figures").symlink_to(tmp_path / "data")
    with pytest.raises(InputError, match="holds figures"):
        sfdist.train(runs.small(f"run_dir={tmp_path}/run"))
    (tmp_path / "data/episode.npz").unlink()
    assert run_folder.earlier_config(tmp_path / "run", sfdist.Config) is None


def test_model_features_refuses_too(tmp_path, capsys):
    add(tmp_path, "figures/features.png")
    assert main(["model-features", f"run_dir={tmp_path}", "wandb.mode=disabled"]) != 0
    assert "holds figures" in capsys.readouterr().err
    assert files(tmp_path) == {"figures/features.png": MINE}


def test_a_failed_start_gives_the_folder_back(folder):
    add(folder, "notes.txt")
    with pytest.raises(KeyboardInterrupt), run_folder.hold(folder):
        for name in "config.yaml", "starts.jsonl", "pareto_front.json":
            run_folder.write_text(folder / name, "[]")
        raise KeyboardInterrupt
    assert files(folder) == {"notes.txt": MINE}


def test_a_users_lock_file_stays(folder):
    add(folder, ".lock")
    with pytest.raises(InputError), run_folder.hold(folder):
        raise InputError("a start that fails")
    assert files(folder) == {".lock": MINE}


def test_old_checkpoints_and_segments_go_and_a_users_files_stay(folder):
    save(folder, 1)
    names = (
        *("replay/episode.npz", "replay/more/a.npz", f"replay/{LIKE_A_SEGMENT}"),
        *(f"replay/{'0' * 64}.npz/a", "checkpoints/000001-step-1/notes.txt"),
        *("checkpoints/.partial-results/a", "checkpoints/0-step-0/agent.json"),
    )
    add(folder, *names)
    before = files(folder)
    with run_folder.hold(folder):
        for steps in range(2, 8):
            save(folder, steps)
    after = files(folder)
    assert before.items() <= after.items()
    assert len(after) == len(before) + 3 * 3  # a manifest, a file and a segment for each
    assert checkpoint.load_step(folder, ["data"], 1).files == {"data": bytes([1])}


def test_what_a_failed_save_left_is_still_removed(folder):
    with pytest.raises(KeyboardInterrupt), checkpoint.saving(folder, 9) as draft:
        draft.write("replay-0.npz", b"half")
        draft.write_shared(to_bytes({"span": [0, 0]}))
        raise KeyboardInterrupt
    add(folder, f"replay/.{LIKE_A_SEGMENT}.0123abcd")
    for steps in range(1, 4):
        save(folder, steps)
    assert len(files(folder)) == 3 * 3


def test_a_longer_run_keeps_what_was_added_to_its_folder(tmp_path, pictures):
    sfdist.train(runs.small("total_steps=600", f"run_dir={tmp_path}"))
    names = "replay/episode.npz", "replay/more/a.npz", "rllib/notes.txt", "figures/mine.png"
    add(tmp_path, *names)
    result = sfdist.train(runs.small("total_steps=800", f"run_dir={tmp_path}"))
    assert result.summary["env_steps"] == 800
    assert dict.fromkeys(names, MINE).items() <= files(tmp_path).items()


@pytest.mark.parametrize(
    "name", ["report.html", "seed=0/log.txt", "seed=0/error.txt", "seed=0/figures/a.npz"]
)
def test_a_sweep_refuses_before_any_trial_runs(tmp_path, name, capsys):
    add(folder := tmp_path / "sweep", name)
    (path := tmp_path / "sweep.yaml").write_text("parameters: {seed: {values: [0]}}")
    assert main(["sweep", str(path), *runs.SMALL, f"run_dir={folder}"]) != 0
    assert name.removesuffix("/a.npz").rpartition("/")[2] in capsys.readouterr().err
    assert files(folder) == {name: MINE}


def test_a_sweep_knows_the_files_of_a_trial_that_failed_to_start(tmp_path):
    trials = [Entry("seed=0", "", 0, 100)]
    add(tmp_path, "seed=0/error.txt")
    with pytest.raises(InputError, match=r"error\.txt"):
        require_room(tmp_path, trials)
    Listing("train", None, None, trials).write(tmp_path)
    require_room(tmp_path, trials)


@pytest.mark.parametrize("name", ["report.html", "report/results.csv", "report/learning.svg"])
def test_a_report_replaces_no_users_file(tmp_path, name, capsys):
    run = folders.write_run(tmp_path / "run", 0, [0.1])
    add(out := tmp_path / "out", name)
    assert main(["report", str(run), f"out={out}"]) != 0
    assert str(out / name.partition("/")[0]) in capsys.readouterr().err
    assert files(out) == {name: MINE}


def test_nor_a_users_table_that_begins_like_its_own(tmp_path):
    (table := tmp_path / "report/results.csv").parent.mkdir()
    table.write_text("variant,seed,my_score\nours,0,0.93\n")
    with pytest.raises(InputError, match=r"results\.csv"):
        ownership.require_room_for_report(tmp_path)


def test_a_report_replaces_its_own_files_only(tmp_path, capsys):
    run = folders.write_run(tmp_path / "run", 0, [0.1])
    page, figure = run / "report.html", run / "report/learning.svg"
    assert main(["report", str(run)]) == 0
    marked = figure.read_bytes()
    figure.write_bytes(old := marked.replace(ownership.MARK.encode(), b""))
    page.write_bytes(page.read_bytes().replace(base64.b64encode(marked), base64.b64encode(old)))
    add(run, "report/fronts.svg")  # this run has no such figure
    assert main(["report", str(run)]) == 0
    assert ownership.MARK in figure.read_text()
    assert (run / "report/fronts.svg").read_bytes() == MINE
    shutil.move(page, tmp_path)
    assert main(["report", str(run)]) == 0
    add(run, "report/learning.svg")
    assert main(["report", str(run)]) != 0
    assert str(figure) in capsys.readouterr().err
    assert figure.read_bytes() == MINE


@pytest.mark.parametrize(
    "words",
    [
        ("export", "a.pt2"),
        *runs.slow(("export", "a.onnx")),
        ("play", "a.gif", "env.id=toys:DrawnFork-v0", "task=[1, 0]"),
    ],
    ids=lambda words: words[1],
)
def test_out_replaces_only_an_earlier_output(fork_run, tmp_path, words, capsys):
    command, name, *settings = words
    line = [command, str(fork_run.run_dir), f"out={(out := tmp_path / name)}", *settings]
    add(tmp_path, name)
    assert main(line) != 0
    assert str(out) in capsys.readouterr().err
    assert out.read_bytes() == MINE
    out.unlink()
    assert main(line) == 0
    first = out.stat().st_ino
    assert main(line) == 0
    assert out.stat().st_ino != first
