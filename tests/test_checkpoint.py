import json
import os

import pytest

from sfdist import checkpoint
from sfdist.checkpoint import Checkpoint
from sfdist.errors import InputError


def test_the_latest_is_read_and_only_a_few_are_kept(tmp_path):
    for number, steps in enumerate((5, 90, 100, 100, 1000, 1000)):
        checkpoint.save(tmp_path, Checkpoint(steps, {"data": bytes([number])}))
    assert checkpoint.load_latest(tmp_path) == Checkpoint(1000, {"data": bytes([5])})
    assert len(list((tmp_path / "checkpoints").iterdir())) == 3


def test_a_save_that_fails_leaves_the_one_before(tmp_path, monkeypatch):
    def disk_full(_):
        raise OSError("No space left on device")

    checkpoint.save(tmp_path, Checkpoint(1, {"data": b"old"}))
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "fsync", disk_full)
        checkpoint.save(tmp_path, Checkpoint(2, {"data": b"new"}))
    assert checkpoint.load_latest(tmp_path).files == {"data": b"old"}


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("data", "abd", "damaged: wrong checksum"),
        ("manifest.json", '{"format_v', "damaged"),
        ("manifest.json", json.dumps({"format_version": 99}), "format 99.*upgrade"),
    ],
)
def test_damage_and_newer_formats_are_refused(tmp_path, name, content, cause):
    checkpoint.save(tmp_path, Checkpoint(1, {"data": b"abc"}))
    next(tmp_path.glob(f"checkpoints/*/{name}")).write_text(content)
    with pytest.raises(InputError, match=cause):
        checkpoint.load_latest(tmp_path)
