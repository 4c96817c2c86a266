"""Words for an error of the operating system: its cause, and the advice that fits its errno."""

import errno
import resource

_ENOUGH_OPEN_FILES = 65536
_NO_PERMISSION = "Check the owner and the permissions of the file and its folder."
_DISK_FAILS = "Check the disk, or the connection to it if it is a network disk."
_ADVICE = {
    errno.ENOSPC: "Free some disk space.",
    errno.EDQUOT: "Delete some of your files, or ask for a larger quota.",
    errno.EFBIG: "Raise the limit on file size (`ulimit -f`), or use a disk that allows larger files.",
    errno.EROFS: "Use a folder on a disk that can be written.",
    errno.EACCES: _NO_PERMISSION,
    errno.EPERM: _NO_PERMISSION,
    errno.ENOENT: "Check the path.",
    errno.ENOTDIR: "Check the path: one of its folders is a file.",
    errno.EEXIST: "Check the path: a file is in the place of a folder.",
    errno.EISDIR: "Give the path of a file, not of a folder.",
    errno.ENAMETOOLONG: "Use a shorter name.",
    errno.ELOOP: "Check the path: its symbolic links form a circle.",
    errno.ENFILE: "The whole machine has too many files open. Close other programs.",
    errno.ENOMEM: "The machine is out of memory. Close other programs.",
    errno.EIO: _DISK_FAILS,
    errno.ESTALE: _DISK_FAILS,
    errno.ENOTCONN: _DISK_FAILS,
    errno.ETIMEDOUT: _DISK_FAILS,
}


def _open_files_advice() -> str:
    limit, highest = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = min(highest, max(_ENOUGH_OPEN_FILES, 2 * limit))
    if wanted > limit:
        return f"A process may open {limit} files here. Raise that limit with `ulimit -n {wanted}`."
    return f"A process may open {limit} files here. Ask the administrator to raise that limit (`ulimit -n`)."


def cause_and_advice(error: OSError) -> str:
    """Whole sentences, such as "No space left on device. Free some disk space."."""
    advice = _open_files_advice() if error.errno == errno.EMFILE else _ADVICE.get(error.errno or 0, "")
    return f"{error.strerror or error}. {advice}".rstrip()
