"""Says why a folder is not a dataset that can be read."""

import os

from mindyolo.config.data_paths import ARCHIVE_SUFFIXES
from mindyolo.data.datasets.discovery.fs_snapshot import FileTree
from mindyolo.data.datasets.formats.table import LABEL_SUFFIXES, Format, format_of
from mindyolo.data.datasets.formats.unsupported import Unsupported

_FILES_OF_A_KIND = 5  # that are examined in each folder


def _label_files(tree: FileTree, folders: list[str]) -> dict[Format | Unsupported, str]:
    """A file of each format that the folders hold."""
    examples: dict[Format | Unsupported, str] = {}
    for folder in folders:
        for suffix in LABEL_SUFFIXES:
            for name in tree.files(folder, suffix)[:_FILES_OF_A_KIND]:
                file = os.path.join(folder, name)
                if found := format_of(file):
                    examples.setdefault(found, file)
    return examples


def why_no_dataset(tree: FileTree, shown: str, folders: list[str], wanted_format: str) -> str:
    """`shown` is the folder or archive that the user gave."""
    examples = _label_files(tree, folders)
    foreign = [found for found in examples if isinstance(found, Unsupported)]
    readable = [found for found in examples if isinstance(found, Format)]
    if readable and wanted_format not in ("auto", *(found.name for found in readable)):
        found = readable[0]
        return (
            f"data.format is {wanted_format}, but {examples[found]} is {found.title}. Use --data.format {found.name}."
        )
    if foreign:
        clearest = min(foreign, key=lambda found: found.is_vague)
        if not (clearest.is_vague and readable):
            return f"{examples[clearest]} is {clearest}"
    images = sum(len(tree.images(folder)) for folder in folders)
    archives = tree.files(folders[0], *ARCHIVE_SUFFIXES)
    if not images and archives:
        return (
            f"{shown} holds archives ({', '.join(archives[:4])}) but no images. Unpack them into one folder, "
            "or name them with --data.train_set and --data.val_set."
        )
    if not images and readable:
        found = readable[0]
        return f"{shown} holds no images. {examples[found]} is {found.title}: put its images beside it."
    if not images:
        return f"{shown} holds no images. Give the folder that has both the images and their labels."
    if readable:
        return (
            f"{shown} holds {images:,} images but no labels for them. {examples[readable[0]]} is {readable[0].title}, "
            "but must have its image's name, and be beside it or in a matching `labels` folder."
        )
    return (
        f"{shown} holds {images:,} images but no labels for them. Looked for an annotation file (JSON, XML or CSV), "
        "and for .txt, .xml or .json files with the images' names, beside them or in a `labels` or `Annotations` "
        "folder."
    )
