"""Recognises a lack of memory in the many forms that libraries give it, and says which flags help."""

import contextlib
import errno
import re
import resource
from collections.abc import Callable, Iterator

from mindyolo.errors import MindYoloError, RunError

# MindSpore's memory pool, which is the card's where there is one, and the vendors' runtimes.
_OF_THE_POOL = re.compile(
    r"(?i)memory (not|isn't|is not) enough|out of memory|alloc\w* (\w+ )?memory failed|_STATUS_ALLOC_FAILED"
)
_OF_THE_HOST = re.compile(
    r"(?im)bad_alloc|cannot allocate memory|insufficient memory|failed to allocate"  # C++, libc, OpenCV, ONNX Runtime
    r"|could not (create|execute) a primitive$"  # oneDNN; "a primitive descriptor" is another fault
    r"|failed to map segment|cannot map zero-fill pages"  # loading a library
    r"|can't start new thread|^resource temporarily unavailable$|(create \w* ?thread|thread create|pthread_create) fail"
)
_UNKNOWN_TO_MINDSPORE = "Unknown Error!"


class OutOfMemory(RunError):
    """MindSpore does not recover from this, and may crash when the process exits."""


def address_space_limit() -> int | None:
    """The bytes that `ulimit -v` allows this process."""
    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    return None if limit == resource.RLIM_INFINITY else limit


def is_pool_exhausted(error: BaseException) -> bool:
    return isinstance(error, RuntimeError) and bool(_OF_THE_POOL.search(str(error)))


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError) or is_pool_exhausted(error):
        return True
    if isinstance(error, OSError):
        return error.errno == errno.ENOMEM or (error.errno is None and bool(_OF_THE_HOST.search(str(error))))
    if isinstance(error, MindYoloError | ValueError | LookupError):  # their text may quote the user's
        return False
    if str(error) == _UNKNOWN_TO_MINDSPORE:
        return address_space_limit() is not None
    return bool(_OF_THE_HOST.search(str(error)))


def memory_advice(training: bool, on_card: bool = False) -> str:
    if not training:
        return "Lower --per_batch_size or --img_size."
    loader = "" if on_card else ", or lower --data.num_parallel_workers or --data.ram_cache"
    return (
        f"Pass --recompute True{loader}. Or lower --per_batch_size or --img_size, or take a smaller model; "
        "for these three, a run that has already trained needs a new --name."
    )


def _message(error: BaseException, training: bool, target: str) -> str:
    on_card = target != "CPU" and is_pool_exhausted(error)
    lines = [line.strip() for line in str(error).splitlines()]
    telling = [line for line in lines if _OF_THE_POOL.search(line) or _OF_THE_HOST.search(line)]
    line = max(telling or lines[:1], key=len, default="")
    cause = line[:200].rstrip(". ") or type(error).__name__
    advice = memory_advice(training, on_card)
    if on_card:
        return f"The {target} card ran out of memory ({cause}). Check that no other program uses the card. {advice}"
    if limit := address_space_limit():
        advice += f" `ulimit -v` limits this process to {limit / 2**30:.1f} GiB; raise that if you can."
    elif re.search("(?i)thread|temporarily", cause):
        advice += " A limit on the number of threads, such as `ulimit -u`, has the same effect."
    return f"The host ran out of memory ({cause}). {advice}"


@contextlib.contextmanager
def explaining_memory(training: bool, target: Callable[[], str] = lambda: "CPU") -> Iterator[None]:
    """Turns a lack of memory into an error with advice. `target` gives the kind of device that is in use."""
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        raise OutOfMemory(_message(error, training, target())) from error
