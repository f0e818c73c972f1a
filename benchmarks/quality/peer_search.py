"""A short search over the continuous peers' settings, on a seed that the race does not use."""

from concurrent.futures import ThreadPoolExecutor

import sfdist
from benchmarks.common import parser
from benchmarks.quality.race import CHEETAH, peer
from benchmarks.results import Table

SEED = 100
SMALL = {"net_arch": [128, 128], "learning_rate": 1e-3, "tau": 0.005}
SMALLER = {"net_arch": [64, 64], "learning_rate": 2e-3, "tau": 0.02}
TRIED = {
    "Continuous GPI-LS": [SMALL, SMALL | {"tau": 0.02}, SMALLER],
    "CAPQL": [
        SMALL | {"alpha": 0.2},
        SMALL | {"tau": 0.02, "alpha": 0.05},
        SMALLER | {"alpha": 0.05},
    ],
}


def main():
    words = parser(__doc__)
    words.add_argument("python")
    words.add_argument("--cpu-s", type=float, default=200, help="for each setting")
    words.add_argument("--at-once", type=int, default=1)
    asked, config = words.parse_args(), sfdist.load_config("half-cheetah")
    test = {"env_id": config.env.id, "gamma": config.gamma, "tasks": config.evaluation.tasks}
    shared = {"judge": CHEETAH.judge, "test": test, "cpu_s": asked.cpu_s, "shares_judged": [1]}
    orders = [shared | {"agent": name, "settings": s} for name in TRIED for s in TRIED[name]]
    table = Table("peer-search", "Agent", "Settings", CHEETAH.label, "Steps", seeds=[SEED])
    with ThreadPoolExecutor(asked.at_once) as pool:
        runs = pool.map(lambda order: peer(asked.python, order, SEED), orders)
        for order, run in zip(orders, runs, strict=True):
            table.row(order["agent"], order["settings"], f"{run['score']:.0f}", f"{run['steps']:,}")


if __name__ == "__main__":
    main()
