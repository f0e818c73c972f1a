import pytest

from sfdist.base.errors import InputError
from sfdist.storage import parts
from sfdist.storage.disk import DiskStore


def store_with(folder, first, later):
    (folder / "rows.parts").mkdir()
    for offset, content in {0: first, **later}.items():
        (folder / parts.part_name("rows", offset)).write_bytes(content)
    return DiskStore(folder)


@pytest.mark.parametrize("first", [b"ab", b"abcde", b"abcdef"], ids=["apart", "half", "joined"])
def test_each_byte_is_read_once_however_far_a_join_came(first, tmp_path):
    store = store_with(tmp_path, first, {2: b"cde", 5: b"f"})
    (notes := tmp_path / "rows.parts/notes.txt").write_text("the user's")
    assert parts.read_whole(store, "rows") == b"abcdef"
    parts.join(store, "rows")
    assert (store.read("rows"), list(notes.parent.iterdir())) == (b"abcdef", [notes])


def test_a_gap_is_not_passed_over(tmp_path):
    with pytest.raises(InputError, match="lacks a part before 5"):
        parts.read_whole(store_with(tmp_path, b"ab", {5: b"f"}), "rows")
