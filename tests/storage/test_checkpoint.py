import json
import os

import numpy as np
import pytest

from sfdist.base.errors import InputError, SfdistWarning
from sfdist.base.state import from_bytes, to_bytes
from sfdist.storage import checkpoint


def save(run_dir, steps, **files):
    with checkpoint.saving(run_dir, steps) as draft:
        for name, content in files.items():
            draft.write(name, content)


def latest(run_dir, **options):
    return checkpoint.load_latest(run_dir, ["data"], **options).files["data"]


def test_the_latest_is_read_and_only_a_few_are_kept(tmp_path):
    for number, steps in enumerate((5, 90, 100, 100, 1000, 1000)):
        save(tmp_path, steps, data=bytes([number]))
    assert latest(tmp_path) == bytes([5])
    assert len(list((tmp_path / "checkpoints").iterdir())) == 3


def test_a_save_that_fails_leaves_the_one_before_and_nothing_else(tmp_path, monkeypatch):
    def disk_full(_):
        raise OSError("No space left on device")

    save(tmp_path, 1, data=b"old")
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "fsync", disk_full)
        save(tmp_path, 2, data=b"new")
    assert latest(tmp_path) == b"old"
    assert len(list((tmp_path / "checkpoints").iterdir())) == 1


@pytest.mark.parametrize("name", ["data", "other", "manifest.json"])
def test_no_flipped_bit_or_cut_gives_wrong_data(tmp_path, name):
    save(tmp_path, 1, data=b"old", other=b"")
    save(tmp_path, 22, data=b"new", other=b"abc")
    path = next(tmp_path.glob(f"checkpoints/*-22/{name}"))
    whole = path.read_bytes()
    version_at = whole.find(b": ") + 2 if name == "manifest.json" else None
    places = [place for place in range(len(whole)) if place != version_at]
    flips = [whole[:i] + bytes([whole[i] ^ 1]) + whole[i + 1 :] for i in places]
    for damaged in flips + [whole[:place] for place in places]:
        path.write_bytes(damaged)
        with pytest.warns(SfdistWarning, match="damaged.*Falling back to 000001-step-1"):
            assert latest(tmp_path, check_all=True) == b"old"


def test_an_emptied_checkpoint_is_warned_of(tmp_path):
    save(tmp_path, 1, data=b"old")
    (tmp_path / "checkpoints/000002-step-2").mkdir()
    with pytest.warns(SfdistWarning, match="Falling back"):
        assert latest(tmp_path) == b"old"


def test_damage_to_all_and_newer_formats_are_refused(tmp_path):
    save(tmp_path, 1, data=b"abc")
    next(tmp_path.glob("checkpoints/*/data")).write_text("abd")
    with pytest.raises(InputError, match=r"every checkpoint is damaged.*wrong checksum of data"):
        latest(tmp_path)
    save(tmp_path, 2, data=b"abc")
    save(tmp_path, 3, data=b"abc")
    next(tmp_path.glob("checkpoints/*-3/manifest.json")).write_text(
        json.dumps({"format_version": 9})
    )
    with pytest.raises(InputError, match=r"format 9.*upgrade"):
        latest(tmp_path)


def test_a_state_comes_back_exactly():
    records = np.array([(1, [0.1, 0.2])], [("a", np.uint8), ("b", np.float32, (2,))])
    state = from_bytes(to_bytes({"big": 2**127 + 1, "third": 1 / 3, "in": [{"records": records}]}))
    assert (state["big"], state["third"]) == (2**127 + 1, 1 / 3)
    assert state["in"][0]["records"].dtype == records.dtype
    assert state["in"][0]["records"] == records
