"""Checkpoints and the lease, on two real S3 servers."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from s3_server import KEY_ID, SECRET

from sfdist.base import s3_client
from sfdist.base.errors import SfdistError, SfdistWarning
from sfdist.base.s3_path import S3Path
from sfdist.storage import checkpoint, lease, parts, run_folder
from sfdist.storage.lease import Lease
from sfdist.storage.stores import store_at

pytestmark = [
    pytest.mark.system,
    pytest.mark.filterwarnings("ignore:.*lapses in"),
    pytest.mark.parametrize("s3_proxy", ["seaweedfs", "minio"], indirect=True),
]


@pytest.fixture(autouse=True)
def short_lease(monkeypatch):
    monkeypatch.setattr(lease, "LAPSE_S", 2.0)


def save(run_dir, steps, data):
    with checkpoint.saving(run_dir, steps) as draft:
        draft.write("data", data)


def latest(run_dir):
    return checkpoint.load_latest(run_dir, ["data"], check_all=True).files["data"]


@pytest.mark.parametrize("name", ["a b", "é+ü", "x=[1, 2],y={3}", "100%25", "a#b~c*"])
def test_a_key_comes_back_as_it_was_written(prefix, name):
    (prefix / name / name).write_bytes(b"content")
    assert (prefix / name / name).read_bytes() == b"content"
    assert list(prefix.objects()) == [f"{name}/{name}"]
    assert ((prefix / name).is_dir(), (prefix / name).is_file()) == (True, False)
    assert not (prefix / name[:-1]).exists()
    (prefix / name / name).unlink()
    assert not prefix.exists()


def test_only_the_manifest_commits_and_only_a_few_are_kept(prefix):
    for steps in range(1, 6):
        save(prefix, steps, bytes([steps]))
    with pytest.raises(KeyboardInterrupt), checkpoint.saving(prefix, 6) as draft:
        draft.write("learner.npz", b"half")
        raise KeyboardInterrupt
    assert latest(prefix) == bytes([5])
    assert sum(key.endswith("manifest.json") for key in prefix.objects()) == 3
    for steps in range(7, 10):
        save(prefix, steps, bytes([steps]))
    assert len(prefix.objects()) == 3 * 2


def test_damage_is_found_and_the_one_before_is_read(prefix):
    save(prefix, 1, b"old")
    save(prefix, 2, b"new")
    (prefix / "checkpoints/000002-step-2/data").write_bytes(b"now")
    with pytest.warns(SfdistWarning, match="Falling back"):
        assert latest(prefix) == b"old"


@pytest.mark.parametrize("outage", ["503", "hang up"])
def test_an_outage_is_waited_out_and_never_taken_for_damage(prefix, s3_proxy, monkeypatch, outage):
    save(prefix, 1, b"old")
    save(prefix, 2, b"new")
    s3_proxy.outage = outage
    threading.Timer(1, setattr, (s3_proxy, "outage", None)).start()
    assert latest(prefix) == b"new"
    s3_proxy.outage = outage
    monkeypatch.setattr(s3_client, "_OUTAGE_S", 0.5)
    with pytest.raises(SfdistError, match="could not be reached") as caught:
        latest(prefix)
    assert KEY_ID not in str(caught.value)


def test_nor_is_a_refusal(prefix, s3_proxy):
    save(prefix, 1, b"old")
    folder = checkpoint.newest_folder(prefix)
    s3_proxy.outage = 400, "ExpiredToken"
    with pytest.raises(SfdistError, match="the store refused"):
        checkpoint._read(folder, ["data"], check_all=True)


@pytest.mark.parametrize(
    "refusal",
    [(400, "RequestTimeout"), (409, "ConditionalRequestConflict"), (409, "OperationAborted")],
)
def test_a_refusal_that_passes_is_retried(prefix, s3_proxy, refusal):
    tag = None
    for content in b"first", b"second":
        s3_proxy.outage = refusal
        assert (tag := prefix.write_if(content, tag))
        assert (s3_proxy.outage, prefix.read_bytes()) == (None, content)


def test_a_commit_whose_answer_is_lost_still_counts(prefix, s3_proxy):
    with checkpoint.saving(prefix, 1) as draft:
        draft.write("data", b"new")
        s3_proxy.outage = "lose one answer"
    assert s3_proxy.outage is None
    assert latest(prefix) == b"new"


def test_of_eight_writers_one_wins(prefix, monkeypatch):
    def contend(_):
        start.wait()
        try:
            with Lease(prefix / ".lock", wait_s=0):
                end.wait()
                return True
        except BlockingIOError:
            end.wait()
            return False

    monkeypatch.setattr(lease, "LAPSE_S", 10.0)  # so that a busy machine does not let it lapse
    start, end = threading.Barrier(8), threading.Barrier(8, timeout=60)
    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(contend, range(8))) == 1
    assert (prefix / ".lock").read_bytes() == b""


def test_a_dead_holders_lease_is_waited_for(prefix):
    (prefix / ".lock").write_bytes(b"dead" * 8)
    with pytest.warns(SfdistWarning, match="lapses in"), run_folder.hold(prefix):
        save(prefix, 1, b"mine")
    assert latest(prefix) == b"mine"


def test_a_writer_that_has_lost_its_lease_cannot_commit(prefix):
    with pytest.raises(SfdistError, match="taken over"), run_folder.hold(prefix):
        save(prefix, 1, b"old")
        with checkpoint.saving(prefix, 2) as draft:
            draft.write("data", b"late")
            (prefix / ".lock").write_bytes(b"another's")
    assert latest(prefix) == b"old"
    assert (prefix / ".lock").read_bytes() == b"another's"


def test_nor_can_one_that_is_held_up_just_after_it_renewed(prefix):
    save(prefix, 1, b"old")
    with pytest.raises(SfdistError, match="taken over"), checkpoint.saving(prefix, 2) as draft:
        draft.write("data", b"late")
        checkpoint.void_drafts(prefix)  # the first thing that the next holder does
    assert latest(prefix) == b"old"


def test_a_late_append_erases_no_rows_of_the_next_holder(prefix, monkeypatch):
    def held_up(path):
        found = read_tagged(path)
        path.write_bytes(b"a b b")
        return found

    read_tagged, store = S3Path.read_tagged, store_at(prefix)
    store.append("rows", b"a")
    with monkeypatch.context() as patch, pytest.raises(SfdistError, match="taken over"):
        patch.setattr(S3Path, "read_tagged", held_up)
        store.append("rows", b" a")
    assert store.read("rows") == b"a b b"


@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_writer_that_wakes_after_the_next_has_finished_is_refused(prefix, is_deleted):
    asleep = Lease(prefix / ".lock", wait_s=0).__enter__()
    asleep._is_released.set()  # it renews no more, as when its process is paused
    with Lease(prefix / ".lock", wait_s=0):
        pass
    if is_deleted:
        (prefix / ".lock").unlink()
    with pytest.raises(SfdistError, match="taken over"):
        asleep.require()


def test_a_lease_that_was_given_back_is_taken_at_once(prefix, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda _: pytest.fail("it waited"))
    for steps in 1, 2:
        with run_folder.hold(prefix):
            save(prefix, steps, bytes([steps]))
    assert latest(prefix) == bytes([2])


@pytest.mark.parametrize("header", ["If-Match", "If-None-Match"])
def test_a_store_that_ignores_a_condition_is_refused(prefix, s3_proxy, monkeypatch, header):
    def write_if(path, content, tag):
        if (tag is None) != (header == "If-None-Match"):
            return conditional(path, content, tag)
        path.write_bytes(content)
        return path.listed().tag

    conditional = S3Path.write_if
    monkeypatch.setattr(S3Path, "write_if", write_if)
    with pytest.raises(SfdistError, match="ignores the conditions"), run_folder.hold(prefix):
        pytest.fail("it was let in")
    assert not prefix.exists()


@pytest.mark.parametrize(
    ("method", "refusal", "cause"),
    [
        ("PUT", (501, "NotImplemented"), "conditional"),
        ("DELETE", (403, "AccessDenied"), "permissions"),
    ],
)
def test_what_a_store_will_never_do_is_no_outage(
    prefix, s3_proxy, monkeypatch, method, refusal, cause
):
    monkeypatch.setattr(time, "sleep", lambda _: pytest.fail("it waited"))
    s3_proxy.outage = lambda request: refusal if request.command == method else None
    with pytest.raises(SfdistError, match=f"refused.*{refusal[1]}.*{cause}"):
        prefix.write_if(b"content", None)
        prefix.unlink()


def test_an_upload_whose_last_answer_is_lost_is_made_again(prefix, s3_proxy):
    def forget_the_upload(request):
        if "uploadId" in request.path and request.command != "PUT" and not refused:
            refused.append(request.command)
            return 404, "NoSuchUpload"
        return None

    refused, s3_proxy.outage = [], forget_the_upload
    prefix.write_bytes(content := os.urandom(6 * 2**20))
    assert (refused, prefix.read_bytes() == content) == (["POST"], True)


def test_a_slow_link_is_given_ever_more_time(prefix, s3_proxy, monkeypatch):
    monkeypatch.setattr(s3_client, "_READ_TIMEOUT_S", 0.25)
    prefix.exists()
    s3_proxy.outage = lambda request: time.sleep(0.6 * (request.command == "PUT"))
    prefix.write_bytes(b"content")
    assert prefix.read_bytes() == b"content"


def test_traffic_grows_with_the_rows_and_any_copy_has_them_all(
    prefix, s3_proxy, tmp_path, monkeypatch
):
    def traffic(rows):
        s3_proxy.requests.clear()
        for row in rows:
            run_folder.append_line(prefix / "metrics.jsonl", row)
        return sum(size for *_, size in s3_proxy.requests)

    monkeypatch.setattr(parts, "PART_BYTES", 1000)
    rows = [{"row": number, "text": "x" * 200} for number in range(60)]
    with store_at(prefix).hold(wait_s=0):
        first, _, last = traffic(rows[:20]), traffic(rows[20:40]), traffic(rows[40:])
        assert last < 1.2 * first < 5 * 20 * 220
        assert run_folder.read_rows(prefix / "metrics.jsonl") == rows
        for key in prefix.objects():
            (prefix / key).download(tmp_path / "copy" / key)
    assert run_folder.whole_rows(tmp_path / "copy/metrics.jsonl") == rows
    assert set(prefix.objects()) - {".lock"} == {"metrics.jsonl"}
    assert (prefix / "metrics.jsonl").read_bytes() == (tmp_path / "copy/metrics.jsonl").read_bytes()


def test_wrong_credentials_and_buckets_are_named_without_the_secrets(prefix, monkeypatch):
    with pytest.raises(SfdistError, match="NoSuchBucket"):
        S3Path("absent", "run").objects()
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", f"not-{SECRET}")
    with pytest.raises(SfdistError, match=r"refused.*AWS_SECRET_ACCESS_KEY") as caught:
        prefix.exists()
    assert KEY_ID not in str(caught.value)
    assert SECRET not in str(caught.value)
