"""Downloads files from a store to this node's disk. An interrupted download continues where it stopped."""

import errno
import hashlib
import logging
import os
import re
import shutil
import time
from collections.abc import Callable, Mapping
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from pathlib import Path

from mindyolo.cloud.stores.base import Entry, StorageError, Store, retry
from mindyolo.cloud.stores.local import LocalStore
from mindyolo.errors import InputError, RunError
from mindyolo.io.addresses import join, last_part
from mindyolo.io.files import Lock
from mindyolo.io.logging import progress_bar
from mindyolo.io.os_errors import cause_and_advice

logger = logging.getLogger(__name__)
_THREADS = 16
_REPORT_EVERY = 30  # seconds


def place_of(address: str, parent: Path) -> Path:
    """The path of the local copy of a file or folder. It keeps its name, in a folder named by the address's hash."""
    name = re.sub(r"^\.*$", "_", last_part(address))
    address_hash = hashlib.sha256(address.rstrip("/").encode()).hexdigest()
    return parent / address_hash[:12] / name


def listing(store: Store, address: str) -> dict[str, Entry]:
    """The files that a disk can hold. A store also allows a name that leads upwards, or that is a folder's too."""
    try:
        found = store.files(address)
    except StorageError as error:
        if error.retryable:
            raise
        raise InputError(str(error)) from None
    folders = {name[: slash.start()] for name in found for slash in re.finditer("/", name)}
    for name in found:
        has_bad_part = name != "" and any(part in ("", ".", "..") for part in name.split("/"))
        is_file_and_folder = name in folders and found[name].size > 0
        if has_bad_part or is_file_and_folder:
            raise InputError(f"{join(address, name)} is not a valid file name on a disk. Rename or remove it.")
    return {name: entry for name, entry in found.items() if name not in folders}  # less the empty folder markers


def fetch_file(store: Store, address: str, entry: Entry, path: Path, parts: Path) -> None:
    """`path` appears only once it is complete, with the original's time. `parts` holds what has arrived until then."""
    part = parts / hashlib.sha256(ascii((address, tuple(entry))).encode()).hexdigest()[:24]

    def attempt() -> None:
        if not part.exists() or part.stat().st_size < entry.size:
            store.fetch(address, part)
        size = part.stat().st_size
        if size != entry.size:
            part.unlink()
            raise StorageError(f"{address} gave {size:,} bytes instead of {entry.size:,}. Has it just been changed?")

    for folder in (parts, path.parent):
        folder.mkdir(parents=True, exist_ok=True)
    retry(attempt)
    os.utime(part, (entry.modified, entry.modified))
    part.replace(path)


def _fetch_all(store: Store, address: str, files: Mapping[str, Entry], place: Path, alive: Callable[[], None]) -> None:
    total = sum(entry.size for entry in files.values())
    parts = place.parent / ".parts"
    already_fetched = sum(entry.size for entry in LocalStore().files(str(parts)).values())
    if total - already_fetched > shutil.disk_usage(place.parent).free:
        raise OSError(errno.ENOSPC, f"it needs {total / 1e9:.1f} GB, which is more than is free")
    logger.info("Copying %s files (%.3g GB) from %s to %s ...", f"{len(files):,}", total / 1e9, address, place)
    waiting = list(files.items())
    fetched_sizes = []
    reported = time.monotonic()

    def work() -> None:
        while True:
            try:
                name, entry = waiting.pop()
            except IndexError:
                return
            source = join(address, name) if name else address
            fetch_file(store, source, entry, place / name, parts)
            fetched_sizes.append(entry.size)

    with ThreadPoolExecutor(_THREADS) as pool, progress_bar("Copying", total) as bar:
        tasks = [pool.submit(work) for _ in range(_THREADS)]
        try:
            while True:
                done, running = wait(tasks, 0.5, FIRST_EXCEPTION)
                if not running or any(task.exception() for task in done):
                    break
                alive()
                bar.show("Copying", sum(fetched_sizes), f"{len(fetched_sizes):,} of {len(files):,} files")
                if time.monotonic() - reported > _REPORT_EVERY and not bar.visible:
                    reported = time.monotonic()
                    logger.info("Copied %s of %s files.", f"{len(fetched_sizes):,}", f"{len(files):,}")
        finally:
            waiting.clear()
    for task in tasks:
        task.result()
    shutil.rmtree(parts, ignore_errors=True)


def stage(
    store: Store, address: str, files: Mapping[str, Entry], parent: Path, alive: Callable[[], None] = lambda: None
) -> Path:
    """Make the copy of `address` hold `files`, its listing, and no others. One process of a node does so at a time."""
    place = place_of(address, parent)
    lock = Lock(place.parent / ".lock")
    try:
        while not lock.try_acquire():
            alive()
            time.sleep(0.1)
        present = LocalStore().files(str(place))
        for name in present.keys() - files.keys():
            (place / name).unlink()
        missing = {name: entry for name, entry in files.items() if present.get(name) != tuple(entry)}
        if missing:
            _fetch_all(store, address, missing, place, alive)
    except OSError as error:
        raise RunError(
            f"{address} cannot be copied to {parent}: {cause_and_advice(error)} "
            "data.cache_dir chooses the folder, or in a cloud job --data_dir and --ckpt_dir."
        ) from None
    finally:
        lock.release()
    return place
