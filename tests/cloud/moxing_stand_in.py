"""Acts as moxing's documents say that it does, on a local folder. The real one exists only on ModelArts."""

import importlib.machinery
import shutil
import types


class MoxFileNotExistsException(Exception):
    pass


class MoxFileRespException(Exception):
    """An answer with a status of 300 or more."""

    def __init__(self, status):
        self.resp = types.SimpleNamespace(status=status)


class MoxFileReadException(Exception):
    """A download that broke off, after an answer of 200."""

    resp = types.SimpleNamespace(status=200)


def moxing(root):
    def local(url):
        return root / url.partition("://")[2] if "://" in url else root / url

    def stat(url):
        if not local(url).exists():
            raise MoxFileNotExistsException(url)
        found = local(url).stat()
        return types.SimpleNamespace(
            length=found.st_size, mtime_nsec=found.st_mtime_ns, is_directory=local(url).is_dir()
        )

    def copy(source, target):
        stat(source)
        local(target).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(local(source), local(target))

    module = types.ModuleType("moxing")
    module.__spec__ = importlib.machinery.ModuleSpec("moxing", None)
    module.file = types.SimpleNamespace(
        stat=stat,
        copy=copy,
        copy_parallel=None,  # for folders only, and so of no use to us
        exists=lambda url: local(url).exists(),
        list_directory=lambda url, recursive: [str(path.relative_to(local(url))) for path in local(url).rglob("*")],
        remove=lambda url, recursive: local(url).unlink(),
    )
    return module
