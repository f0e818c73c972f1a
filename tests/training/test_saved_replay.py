import numpy as np
import pytest
import runs
from hypothesis import given
from hypothesis import strategies as st

from sfdist.base.errors import SfdistWarning
from sfdist.base.state import from_bytes
from sfdist.data.replay import Replay
from sfdist.data.sampling import Windows
from sfdist.storage import checkpoint
from sfdist.training import saved_replay
from sfdist.training.saved_replay import ReplayWriter, with_all_rows

PLAN = runs.plan("env.id=toys:Counter-v0")


@pytest.fixture(scope="module", autouse=True)
def small_segments():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(saved_replay, "_LEAST_SEGMENT_BYTES", 600)
        patch.setattr(saved_replay, "_MOST_SEGMENT_BYTES", 1500)
        yield


def empty(capacity):
    return Replay(PLAN.spec.env, capacity, Windows())


def ring_of(replay):
    """By slots."""
    return replay.rows_at(np.arange(min(replay.state_dict()["written"], replay._ring.capacity)))


def save(writer, run_dir):
    with checkpoint.saving(run_dir, 1) as draft:
        writer.save(draft)


def read(run_dir):
    found = checkpoint.load_latest(run_dir, ["shard"], check_all=True)
    return with_all_rows(from_bytes(found.files["shard"]), found.folder.read)


@pytest.mark.slow
@given(
    st.integers(64, 300),
    st.lists(st.sampled_from([1, 3, 32, 32, "save", "save", "resume"]), min_size=8, max_size=30),
)
def test_what_is_read_is_the_ring_as_it_was_saved(tmp_path_factory, capacity, events):
    run_dir, collector = tmp_path_factory.mktemp("run"), PLAN.collector(0)
    writer = ReplayWriter(empty(capacity), "shard")
    for event in [4, *events, "save"]:
        if isinstance(event, int):
            writer.replay.add(collector.collect(event)[0])
            continue
        save(writer, run_dir)
        saved, truth = read(run_dir), ring_of(writer.replay)
        assert (saved["rows"] == truth["rows"]).all()
        assert (saved["rows_to_next"] == truth["rows_to_next"]).all()
        if event == "resume":
            (replay := empty(capacity)).load_state_dict(saved)
            writer = ReplayWriter(replay, "shard", saved)


def test_a_save_writes_only_new_rows_and_those_that_are_overwritten_go(tmp_path):
    writer, collector, seen = ReplayWriter(empty(1000), "shard"), PLAN.collector(0), set()
    for _ in range(60):
        writer.replay.add(collector.collect(24)[0])
        save(writer, tmp_path)
        present = set(tmp_path.glob("replay/*"))
        assert len(present - seen) <= 2
        seen |= present
    kept = sum(len(from_bytes(path.read_bytes())["rows"]) for path in present)
    assert 1000 <= kept < 1400
    assert len(seen) > len(present)


def test_a_damaged_segment_is_never_read(tmp_path):
    writer, collector = ReplayWriter(empty(1000), "shard"), PLAN.collector(0)
    sizes = []
    for _ in range(2):
        before = set(tmp_path.glob("replay/*"))
        writer.replay.add(collector.collect(24)[0])
        save(writer, tmp_path)
        sizes.append(writer.replay.state_dict()["written"])
    newest = min(set(tmp_path.glob("replay/*")) - before)
    newest.write_bytes(newest.read_bytes()[:-1])
    with pytest.warns(SfdistWarning, match="Falling back"):
        assert read(tmp_path)["written"] == sizes[0]


def test_the_next_save_makes_up_for_a_segment_that_was_removed(tmp_path):
    writer, collector = ReplayWriter(empty(1000), "shard"), PLAN.collector(0)
    for _ in range(2):
        for path in tmp_path.glob("replay/*"):
            path.unlink()
        writer.replay.add(collector.collect(24)[0])
        save(writer, tmp_path)
    assert (read(tmp_path)["rows"] == ring_of(writer.replay)["rows"]).all()
