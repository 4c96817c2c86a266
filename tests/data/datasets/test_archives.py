import io
import shutil
import tarfile
import zipfile

import pytest

from mindyolo.errors import InputError
from tests.data.datasets.making import BOX, ROW, contents, image, opened, write, yolo_set

EXPECTED = {"train": {"a.jpg": [("dog", BOX)]}, "val": {"b.jpg": [("dog", BOX)]}}


@pytest.mark.parametrize("form", ["zip", "tar", "gztar", "xztar"])
def test_an_archive_is_unpacked_once_and_again_when_it_changes(tmp_path, form):
    def packed():
        return shutil.make_archive(tmp_path / "in" / "pets", form, tmp_path, "pets")

    yolo_set(tmp_path / "pets")
    first = opened(packed())
    assert contents(first) == EXPECTED
    assert opened(tmp_path / "in").splits["val"].path(0) == first.splits["val"].path(0)
    assert len(list((tmp_path / "in").iterdir())) == 1
    write(tmp_path / "pets/labels/val/b.txt", "0 0.5 0.5 0.5 0.5\n")
    assert contents(opened(packed()))["val"] == {"b.jpg": [("cat", BOX)]}


def test_a_zip_from_chinese_windows_keeps_its_names(tmp_path):
    with zipfile.ZipFile(tmp_path / "x.zip", "w") as archive:
        archive.writestr("val\\QQQQ.jpg", image(tmp_path / "a.jpg").read_bytes())
        archive.writestr("val\\QQQQ.txt", ROW)
    write(tmp_path / "x.zip", (tmp_path / "x.zip").read_bytes().replace(b"QQQQ", "小狗".encode("gbk")))
    assert list(contents(opened(tmp_path / "x.zip"))["val"]) == ["小狗.jpg"]


def tar_of(path, *members):
    with tarfile.open(path, "w") as archive:
        for name, kind, target in members:
            member = tarfile.TarInfo(name)
            member.type = kind
            member.linkname = target
            archive.addfile(member, io.BytesIO())
    return path


def test_nothing_is_unpacked_outside_its_folder(tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    with zipfile.ZipFile(tmp_path / "up.zip", "w") as archive:
        archive.writestr("a/../../../../outside/x", "x")
    archives = [
        tmp_path / "up.zip",
        tar_of(tmp_path / "absolute.tar", (f"{outside}/x", tarfile.REGTYPE, "")),
        tar_of(tmp_path / "through.tar", ("a", tarfile.SYMTYPE, str(outside)), ("a/x", tarfile.REGTYPE, "")),
        tar_of(tmp_path / "chain.tar", ("a", tarfile.SYMTYPE, str(outside)), ("a/x", tarfile.SYMTYPE, ".")),
        tar_of(tmp_path / "hard.tar", ("a", tarfile.LNKTYPE, "../x")),
    ]
    for archive in archives:
        with pytest.raises(InputError, match=rf"{archive.name} .*unpacked"):
            opened(archive, cache_dir=str(tmp_path / "cache"))
    assert not list(outside.iterdir())
    assert not list((tmp_path / "cache" / "datasets").iterdir())


def test_links_within_an_archive_work(tmp_path):
    root = yolo_set(tmp_path / "pets", train="ac")
    for name, link in (("train/c.txt", "hardlink_to"), ("val/b.txt", "symlink_to")):
        (root / "labels" / name).unlink()
        getattr(root / "labels" / name, link)(root / "labels/train/a.txt" if "hard" in link else "../train/a.txt")
    dataset = opened(shutil.make_archive(tmp_path / "x", "tar", root))
    assert [len(split.boxes) for split in dataset.splits.values()] == [2, 1]


def test_an_archive_that_expands_too_far_is_refused_before_it_is_written(tmp_path):
    member = tarfile.TarInfo("zeros")
    member.size = 1 << 30
    with pytest.raises(InputError, match="limit of 100 times"):
        opened(write(tmp_path / "x.tar", member.tobuf() + bytes(1024)))


@pytest.mark.parametrize("form", ["zip", "tar", "gztar"])
def test_a_cut_archive_is_refused(tmp_path, form):
    path = tmp_path / shutil.make_archive(tmp_path / "x", form, yolo_set(tmp_path / "pets"))
    length = path.stat().st_size // 2
    if form == "tar":
        with tarfile.open(path) as archive:
            length = archive.getmembers()[-1].offset
    with pytest.raises(InputError, match="damaged"):
        opened(write(path, path.read_bytes()[:length]))
