import math
from contextlib import nullcontext

import pytest
import runs

from sfdist.base.errors import InputError
from sfdist.distributed.cluster import NodeGroup, check_fit


@pytest.mark.parametrize(
    ("count", "cpus", "nodes", "fits"),
    [
        (10, 0.1, [(2, 1)], True),
        (11, 0.1, [(2, 1)], False),
        (1, 3, [(2, 50)], False),  # no one node is large enough
        (2, 2, [(3, 2)], True),  # the learner takes a CPU that is left over
        (3, 2, [(3, 2), (1, 1)], False),  # seven CPUs, but in the wrong pieces
        (999, 1, [(0, 1), (4, math.inf)], True),  # an autoscaler with no limit
        (999, 0, [(1, 1)], True),
    ],
)
def test_what_fits(count, cpus, nodes, fits):
    config = runs.small(f"collectors.count={count}", f"collectors.cpus={cpus}")
    with nullcontext() if fits else pytest.raises(InputError, match=r"collectors\.cpus"):
        check_fit(config, [NodeGroup(size, 0, number) for size, number in nodes])
