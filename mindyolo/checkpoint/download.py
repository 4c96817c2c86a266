"""Fetches a weight file from a URL into the cache, once on each node."""

import hashlib
import http.client
import logging
import re
import time
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

from mindyolo.checkpoint.weights import load_weights
from mindyolo.errors import InputError
from mindyolo.io.files import Lock, atomic_path
from mindyolo.io.logging import progress_bar

logger = logging.getLogger(__name__)
_BLOCK = 1 << 18
_LARGEST = 8 << 30
_TIMEOUT, _ATTEMPTS = 60, 3  # seconds without a byte; tries when the connection breaks


def _shown(url: str) -> str:
    """Without the parts that can hold a password or a signature."""
    parts = urllib.parse.urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def _receive(url: str, path: Path) -> None:
    with urllib.request.urlopen(url, timeout=_TIMEOUT) as response, path.open("wb") as file:
        size = response.length
        logger.info("Downloading %s%s ...", _shown(url), f" ({size / 1e6:.1f} MB)" if size else "")
        with progress_bar("Downloading", size or 0) as bar:
            while block := response.read(_BLOCK):
                file.write(block)
                bar.advance(len(block))
                if max(file.tell(), size or 0) > _LARGEST:
                    raise InputError(f"{_shown(url)} is larger than 8 GB, which no weight file is. Check the address.")
        if size is not None and file.tell() < size:
            raise ConnectionError(f"the connection ended after {file.tell():,} of {size:,} bytes")


def _receive_patiently(url: str, path: Path) -> None:
    for attempt in range(1, _ATTEMPTS + 1):
        try:
            return _receive(url, path)
        except (urllib.error.URLError, http.client.HTTPException, ConnectionError, TimeoutError, ValueError) as error:
            refused = isinstance(error, urllib.error.HTTPError) and error.code < 500
            if refused or isinstance(error, ValueError | http.client.InvalidURL) or attempt == _ATTEMPTS:
                cause = "the address is not valid" if isinstance(error, http.client.InvalidURL) else error
                raise InputError(
                    f"{_shown(url)} could not be downloaded: {cause}. "
                    "Check the address, or fetch the file elsewhere and give its path as --weight."
                ) from None
            time.sleep(attempt / 2)


def _check(path: Path, url: str, name: str) -> None:
    """Published names end in eight digits of a checksum. Which kind is not stated, so either usual one will do."""
    if stated := re.search(r"-(?!20\d\d[01]\d[0-3]\d)([0-9a-f]{8})\.ckpt$", name):  # and are not a date
        content = path.read_bytes()
        digests = [hashlib.new(kind, content, usedforsecurity=False).hexdigest()[:8] for kind in ("sha256", "md5")]
        if stated[1] not in digests:
            raise InputError(
                f"{_shown(url)} is not the file that its name states: its SHA-256 begins {digests[0]}. "
                "Try again; or, if you trust it, fetch it yourself and give its path as --weight."
            )
    try:
        load_weights(path)
    except InputError as error:
        raise InputError(str(error).replace(str(path), _shown(url))) from None


def download(url: str, cache: Path) -> Path:
    """The local copy of `url`. Only a whole weight file ever gets its final name."""
    try:
        name = re.sub(r"[^\w.-]", "_", urllib.parse.urlsplit(url).path.rpartition("/")[2])[-120:].lstrip(".")
    except ValueError as error:
        raise InputError(f"The address of the weights is not valid: {error}. Check --weight.") from None
    folder = cache / "weights" / hashlib.sha256(url.encode()).hexdigest()[:16]
    path = folder / (name if name.endswith(".ckpt") else f"{name or 'weights'}.ckpt")
    try:
        with Lock(folder / ".lock"):
            if not path.exists():
                for left in folder.glob(".*.partial"):  # of a download that was killed
                    left.unlink()
                with atomic_path(path) as partial:
                    _receive_patiently(url, partial)
                    _check(partial, url, name)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}. Make room, or set data.cache_dir.") from None
    return path
