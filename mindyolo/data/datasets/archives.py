"""Unpacks zip and tar archives, within a size limit, and never outside their folder.

`zipfile` and `tarfile` read the archive, but their `extractall` is not used. It has no size limit, and it does not
handle backslashes in names or links in zips. Its `filter` argument is missing before Python 3.10.12.
"""

import logging
import lzma
import os
import re
import shutil
import stat
import tarfile
import zipfile
import zlib
from pathlib import Path
from typing import IO

from mindyolo.data.datasets.discovery.resolve_images import path_parts
from mindyolo.errors import InputError
from mindyolo.io.files import PARTIAL_SUFFIX
from mindyolo.io.text import decode_file_name

logger = logging.getLogger(__name__)
MAX_EXPANSION = 100  # times the archive's size; images hardly compress, and labels about tenfold
ALWAYS_ALLOWED_BYTES = 256 << 20

_BYTES_PER_FILE = 4096  # so that millions of empty files count too
_ZIP_FLAG_ENCRYPTED = 0x1
_ZIP_FLAG_UTF8_NAME = 0x800
_MAX_LINK_BYTES = 4096


class _Unpacker:
    def __init__(self, archive: str, folder: Path) -> None:
        self._archive = archive
        self._folder = folder.resolve()
        self._max_bytes = max(ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * os.path.getsize(archive))
        self._free_bytes = shutil.disk_usage(folder).free
        self._reserved = 0
        self._links: list[tuple[Path, str]] = []

    def _refuse(self, cause: str) -> InputError:
        return InputError(f"{self._archive} is not unpacked: {cause}.")

    def _reserve(self, size: int) -> None:
        self._reserved += size + _BYTES_PER_FILE
        if self._reserved > self._max_bytes:
            raise self._refuse(f"it expands over the limit of {MAX_EXPANSION} times its size. Unpack it yourself")
        if self._reserved > self._free_bytes:
            raise self._refuse(f"{self._folder.parent} has too little free space. Set data.cache_dir to a larger disk")

    def _destination(self, name: str) -> Path:
        parts = path_parts(name)
        if ".." in parts or re.match(r"[\\/]|[A-Za-z]:[\\/]", name):
            raise self._refuse(f"{name!r} would be written outside its folder. Pack it again with relative paths")
        return self._folder.joinpath(*parts)

    def _write(self, name: str, content: IO[bytes]) -> None:
        path = self._destination(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        with content, open(path, "wb") as file:
            shutil.copyfileobj(content, file)

    def unzip(self) -> None:
        with zipfile.ZipFile(self._archive) as archive:
            members = [(_zip_name(member), member) for member in archive.infolist()]
            for name, member in members:
                self._reserve(member.file_size)  # zipfile stops at this size, so a false one gains nothing
                self._destination(name)
                if member.flag_bits & _ZIP_FLAG_ENCRYPTED:
                    raise self._refuse("it has a password. Unpack it yourself")
            for name, member in members:
                if stat.S_ISLNK(member.external_attr >> 16):
                    with archive.open(member) as content:
                        target = os.fsdecode(content.read(_MAX_LINK_BYTES))
                    self._links.append((self._destination(name), target))
                elif not name.endswith(("/", "\\")):
                    self._write(name, archive.open(member))

    def untar(self) -> None:
        with tarfile.open(self._archive) as archive:
            for member in archive:
                self._reserve(member.size)
                path = self._destination(member.name)
                if member.issym():
                    self._links.append((path, member.linkname))
                elif member.islnk():
                    target = os.path.relpath(self._destination(member.linkname), path.parent)
                    self._links.append((path, target))
                elif member.isfile():
                    content = archive.extractfile(member)
                    assert content is not None  # as for every regular file
                    self._write(member.name, content)
            # A tar that is cut between two files ends without an error, but also without its closing zeros.
            archive.fileobj.seek(archive.offset)
            if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise EOFError("it ends too soon")

    def create_links(self) -> None:
        """Links come last, so that no file is written through one."""
        for path, target in self._links:
            self._check_inside(path.parent, path)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.symlink_to(target)
        for path, _ in self._links:
            self._check_inside(path, path)

    def _check_inside(self, path: Path, link: Path) -> None:
        if not Path(os.path.realpath(path)).is_relative_to(self._folder):
            name = str(link.relative_to(self._folder))
            raise self._refuse(f"the link {name!r} leads outside its folder. Pack the files themselves (tar -h)")


def _zip_name(member: zipfile.ZipInfo) -> str:
    """Without the UTF-8 flag, zipfile assumes a DOS code page; macOS writes UTF-8 there, and Chinese Windows GBK."""
    if member.flag_bits & _ZIP_FLAG_UTF8_NAME:
        return member.filename
    try:
        name = decode_file_name(member.filename.encode("cp437"))
    except UnicodeEncodeError:  # from Python 3.12, zipfile takes a Unicode name from an extra field
        return member.filename
    return member.filename if "\ufffd" in name else name


def unpack(archive: str, folder: Path) -> None:
    """Unpack into a new folder. Permissions, owners and special files are not kept."""
    try:
        folder.mkdir()
        unpacker = _Unpacker(archive, folder)
        is_zip = zipfile.is_zipfile(archive) and not tarfile.is_tarfile(archive)
        if is_zip or archive.lower().endswith(".zip"):
            unpacker.unzip()
        else:
            unpacker.untar()
        unpacker.create_links()
    except NotImplementedError:
        raise InputError(f"{archive} uses a kind of compression that is not supported. Unpack it yourself.") from None
    except (zipfile.BadZipFile, tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, OSError, ValueError) as error:
        if isinstance(error, OSError) and error.errno:
            raise InputError(f"{archive} cannot be unpacked into {folder.parent}: {error.strerror}.") from error
        cause = str(error).partition("\n")[0].rstrip(":")
        raise InputError(f"{archive} is damaged or is not a zip or tar archive ({cause}). Copy it again.") from None


def unpack_whole(archive: str, folder: Path) -> None:
    """Unpack atomically: `folder` appears only when it is complete. The caller holds a lock."""
    partial = folder.with_suffix(PARTIAL_SUFFIX)
    shutil.rmtree(partial, ignore_errors=True)  # left by a process that was killed
    logger.info("Unpacking %s into %s.", archive, folder)
    try:
        unpack(archive, partial)
        partial.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
