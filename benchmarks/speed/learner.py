"""The learner's updates a second on one thread, against plain eager fp32 and the matmul rate. It is
four-room with two 256-wide layers and a batch of 256, but for the keys given. The contenders take
turns, and each figure is a median over the turns. An update counts as the plain one's products,
and its time includes sampling.
"""

import copy
import time

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

import sfdist
from benchmarks.common import parser
from benchmarks.results import Table
from sfdist.agent.model import Model
from sfdist.losses import td_losses, value_direction
from sfdist.nets.psi import of_action
from sfdist.training.plan import Plan

words = parser(__doc__, has_tiny=True)
words.add_argument("--set", nargs="+", default=[], metavar="key=value")
words.add_argument("--compiled", action="store_true")
ASKED = words.parse_args()
UPDATES, TURNS = 32, 2 if ASKED.tiny else 25


def plan(*settings):
    shape = "learner.batch_size=256", "network.hidden=[256, 256]"
    return Plan.check(sfdist.load_config(None, *shape, *ASKED.set, *settings))


def plain_learner(spec):
    """The same update as a textbook writes it: a target pass each time, and unfused Adam."""
    online = Model(spec).train().psi
    target, optimiser = copy.deepcopy(online), torch.optim.AdamW(online.parameters())

    def train(updates):
        block = replay.sample(updates * BATCH)
        for start in range(0, len(block), BATCH):
            batch = block[start : start + BATCH]
            z = torch.nn.functional.normalize(torch.randn_like(batch.cumulants))
            with torch.no_grad():
                following = target(batch.next_obs, z[:, None])[:, 0]
            later = of_action(following, (following * z[:, None]).sum(-1).argmax(1))
            wanted = batch.cumulants + 0.95 * ~batch.terminated[:, None] * later
            predicted = of_action(online(batch.obs, z[:, None])[:, 0], batch.action)
            optimiser.zero_grad()
            direction = value_direction(z, online.scale)
            sum(td_losses((predicted - wanted) / online.scale, direction)).backward()
            optimiser.step()
            with torch.no_grad():
                for old, new in zip(target.parameters(), online.parameters(), strict=True):
                    old.lerp_(new, 0.05)

    return train


def ours(optimiser, precision, compiled):
    settings = f"optimiser={optimiser}", f"precision={precision}", f"compile={compiled}"
    return plan(*(f"learner.{each}" for each in settings)).learner(replay).train


def seconds(function, *arguments):
    started = time.process_time()
    function(*arguments)
    return time.process_time() - started


def matmul_rate():
    left, right, product = torch.randn(3, 1024, 1024)
    return 2 * 1024**3 / seconds(lambda: torch.mm(left, right, out=product))


torch.set_num_threads(1)
base = plan()
BATCH = base.config.learner.batch_size
replay = base.shard(0)
replay.add(base.collector(0).collect(20_000)[0])
learners = {"Plain eager fp32, Adam": plain_learner(base.spec)}
with FlopCounterMode(display=False) as counter:
    learners["Plain eager fp32, Adam"](UPDATES)
for optimiser, name in {"adam": "Adam", "soap": "SOAP"}.items():
    for precision in ("fp32", "bf16")[: 1 + torch.cpu._is_avx512_bf16_supported()]:
        for compiled in (False, True)[: 1 + ASKED.compiled]:
            label = f"{precision}, {name}{', compiled' * compiled}"
            learners[label] = ours(optimiser, precision, compiled)
            learners[label](UPDATES)

turns = [
    [matmul_rate(), *(seconds(each, UPDATES) for each in learners.values())] for _ in range(TURNS)
]
rate, *times = np.median(turns, axis=0)
table = Table(
    "learner",
    "Learner",
    "Updates/s",
    "Over plain",
    f"Share of the fp32 matmul rate, {rate / 1e9:.0f} GFLOPS",
)
for name, taken in zip(learners, times, strict=True):
    share = f"{counter.get_total_flops() / taken / rate:.0%}" if "fp32" in name else ""
    table.row(name, f"{UPDATES / taken:.0f}", f"{times[0] / taken:.2f}", share)
