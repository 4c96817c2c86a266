"""Datasets in COCO, YOLO and Pascal VOC form, read where they lie.

`plan` and `layout` find each split's sources. `coco` and `sidecars` read them into a `draft`, `cleaning` checks it and
makes flat arrays, and `cache` keeps those as an `index`. `opening` settles the classes and hands out each `Split`.
"""

from mindyolo.data.datasets.dataset import Dataset, inspect_dataset, open_dataset
from mindyolo.data.datasets.problems import Problem
from mindyolo.data.datasets.split import Split

__all__ = ["Dataset", "Problem", "Split", "inspect_dataset", "open_dataset"]
