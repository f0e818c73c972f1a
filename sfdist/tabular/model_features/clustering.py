"""k-means on the rows of Phi."""

import numpy as np
from scipy.cluster.vq import vq

from sfdist.tabular.abstraction import canonical, weight_matrix

_MOST_SWEEPS = 100


def k_means(rows: np.ndarray, most: int, resolution: float = 0) -> np.ndarray:
    """Labels for at most `most` clusters; fewer once every row is within `resolution` of a centre.

    Each starting centre is the row farthest from those before, so a block of one state among
    hundreds is found, where a random start would miss it.
    """
    labels = np.zeros(len(rows), np.int64)
    distance = np.linalg.norm(rows - rows[0], axis=1)
    for cluster in range(1, most):
        if distance.max() <= resolution:
            break
        to_new = np.linalg.norm(rows - rows[distance.argmax()], axis=1)
        labels[to_new < distance] = cluster
        distance = np.minimum(distance, to_new)
    labels = canonical(labels)
    for _ in range(_MOST_SWEEPS if distance.max() > resolution else 0):
        labels, before = canonical(vq(rows, weight_matrix(labels) @ rows)[0]), labels
        if (labels == before).all():
            break
    return labels
