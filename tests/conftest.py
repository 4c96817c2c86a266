import os
from pathlib import Path

import pytest

from scripts.draw_dataset import draw_dataset

ROOT = Path(__file__).resolve().parents[1]


@pytest.fixture(scope="session")
def shared():
    """Reference values and real datasets, which are not part of the repository."""
    folder = ROOT.parent / "shared"
    if not (folder / "reference").is_dir():
        pytest.skip("needs the reference data in ../shared")
    return folder


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    os.environ["MINDYOLO_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """A drawn dataset of 32 training, 7 validation and 5 test images. Tests must not change it."""
    return draw_dataset(tmp_path_factory.mktemp("shapes"), {"train": 32, "val": 7, "test": 5}, size=64)
