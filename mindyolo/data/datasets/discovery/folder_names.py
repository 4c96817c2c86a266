"""What the names of folders and files say about their role in a dataset."""

import re
import unicodedata
from urllib.parse import unquote

from mindyolo.io.text import decode_file_name

SPLITS = ("train", "val", "test")

_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trainval", "训练", "训练集"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "eval", "minival", "验证", "验证集"), "val"),
    **dict.fromkeys(("test", "testing", "测试", "测试集"), "test"),
}
_IMAGE_WORDS = {"images", "image", "imgs", "img", "jpegimages", "pngimages", "图片", "图像"}
_LABEL_WORDS = {"labels", "label", "annotations", "annotation", "anno", "annos", "ann", "anns", "xml", "xmls", "txt"}
_LABEL_WORDS |= {"labeltxt", "标签", "标注"}
_FILLERS = {"obj", "data", "set", "dataset", "split", "list", "dev", "default"}
_PUBLIC_PREFIX = re.compile(r"^(visdrone\d*-det-|data_object_(?=image|label))")  # of VisDrone's and KITTI's downloads
_OUTPUT = re.compile(r"runs(_[a-z]+)?|venv|site-packages|node_modules")
_UPLOAD_HASH = re.compile(r"^(?!20\d\d[01]\d[0-3]\d)[0-9a-f]{8}(-|__)")  # not a date


def fold(name: str) -> str:
    """Normalise a name's letter case, Unicode form and encoding (a Windows zip leaves GBK bytes), to compare it."""
    if name.isascii():
        return name.lower()
    # Python keeps the undecodable bytes of a file name as surrogates. Other surrogates come from broken JSON escapes.
    name_bytes = re.sub("[\ud800-\udc7f\udd00-\udfff]", "?", name).encode(errors="surrogateescape")
    name = decode_file_name(name_bytes)
    return unicodedata.normalize("NFC", name).casefold()


def stem(name: str) -> str:
    """A file's name without its last suffix."""
    return name.rpartition(".")[0] or name


def before_upload(name: str) -> str:
    """A file's name without what Label Studio does to it: URL quoting of its path, and a hash in front."""
    last_part = re.split(r"[\\/]|\?d=", unquote(name))[-1]
    return _UPLOAD_HASH.sub("", last_part)


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", _PUBLIC_PREFIX.sub("", fold(name)))


def split_in(name: str) -> str:
    """The split that any word of `name` means (`instances_val2017` gives "val"), or ""."""
    return next((_SPLIT_WORDS[word] for word in reversed(_words(name)) if word in _SPLIT_WORDS), "")


def split_named(name: str) -> str:
    """The split that `name` means as a whole (`Valid`, `obj_train_data`; not `cone_test`), or ""."""
    words = [word for word in _words(name) if word not in _FILLERS | _IMAGE_WORDS | _LABEL_WORDS]
    return _SPLIT_WORDS.get(words[0], "") if len(words) == 1 else ""


def _is_about(name: str, subject: set[str]) -> bool:
    words = set(_words(name))
    allowed = subject | _FILLERS | _SPLIT_WORDS.keys()
    return bool(words & subject) and words <= allowed


def holds_images(name: str) -> bool:
    """Whether a folder is called `images`, `JPEGImages`, `train_imgs` or the like."""
    return _is_about(name, _IMAGE_WORDS)


def holds_labels(name: str) -> bool:
    """Whether a folder is called `labels`, `Annotations`, `train_labels` or the like."""
    return _is_about(name, _LABEL_WORDS)


def is_output(name: str) -> bool:
    """Whether a program made this folder. Predictions in it can look like labels."""
    return bool(_OUTPUT.fullmatch(fold(name)))


def is_structural(name: str) -> bool:
    """Whether a folder is named for its role in a dataset, and not for the dataset or its subject."""
    return fold(name) in ("data", "default") or bool(split_named(name)) or holds_images(name) or holds_labels(name)
