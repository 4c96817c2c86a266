import numpy as np

from mindyolo.tasks.detect.targets import packed_labels


def with_sizes(labels, shape, capacity):
    targets = packed_labels(labels, shape, capacity)
    sizes = np.concatenate([each.extra["size"] for each in labels])
    targets["sizes"] = np.zeros(len(targets["images"]), np.float32)
    targets["sizes"][: len(sizes)] = sizes
    return targets
