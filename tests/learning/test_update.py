"""Whole updates of psi against numpy, which shares no code with them."""

from dataclasses import replace

import learners
import numpy as np
import pytest
import runs
import torch

from sfdist.data.batch import Batch
from sfdist.data.transitions import Transitions

GAMMA, TARGET_RATE, VALUE_WEIGHT, PEAK_RATE, DECAY = 0.8, 0.3, 2.0, 2.0, 0.05
STEPS = [  # obs, action, cumulants, next_obs, terminated, truncated, and the trace's first row
    (0, 1, (0.2, 0.0), 1, False, False, 0),
    (1, 0, (0.0, -0.3), 0, False, False, 0),
    (0, 0, (0.1, 0.1), -1, False, False, 0),
    (-1, 0, (1.0, 0.0), -2, False, False, 3),  # a trace has three rows at most
    (-2, 1, (0.0, 2.0), 2, True, False, 3),
    (2, 1, (-0.1, 0.0), 1, False, False, 5),  # it begins where the last ended, but that terminated
    (1, 1, (0.0, 0.1), 2, False, True, 5),
    (0, 0, (0.3, 0.0), -1, False, False, 7),
    (-1, 1, (0.0, 0.0), 0, False, False, 7),
    (0, 1, (0.1, -0.2), 1, False, False, 7),
]
OBS, ACTION, PHI, NEXT_OBS, TERMINATED, TRUNCATED, TRACE = map(np.array, zip(*STEPS, strict=True))
ROWS = np.arange(len(STEPS))
FOLLOWS = ~np.isin(ROWS, [0, 5, 7])
WEIGHT = np.float32([1, 2, 1, 1, 0.5, 1, 1, 0, 1, 1.5])
MEAN, VARIANCE = "encoder.0.standardise.mean", "encoder.0.standardise.variance"
UNTRAINED = ("scale", "bounds", "encoder.0.standardise")


def network(weights, obs, z):
    """psi as [rows, actions, d], for one hidden layer and observations from -2 to 2."""

    def linear(name, x):
        return x @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0)

    value = (obs[:, None] - weights[MEAN]) / np.sqrt(weights[VARIANCE])
    state = linear("encoder.0.linear", value) + weights["encoder.0.codes"][obs + 2]
    x = state * linear("z_gain", z) + linear("z_shift", z)
    x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
    hidden = np.maximum(x * weights["trunk.0.weight"] + weights["trunk.0.bias"], 0)
    output = linear("head", hidden).reshape(-1, 3, 2)
    advantage = output[:, 1:] - output[:, 1:].mean(1, keepdims=True)
    return (output[:, :1] + advantage) * weights["scale"]


def td_targets(target, z, seen):
    sums = np.where(TERMINATED[:, None], PHI, PHI / (1 - GAMMA))
    free = network(target, NEXT_OBS, z)
    psi = free.clip(sums.min(0), sums.max(0))

    def return_from(t):
        if TERMINATED[t]:
            return PHI[t]
        values = psi[t] @ z[t]
        temperature = min(0.2 * (1 - GAMMA) * abs(values.max()), 0.15 * np.ptp(values)) + 1e-30
        odds = np.exp((values - values.max()) / temperature)
        best = odds @ psi[t] / odds.sum()
        seen.update({"clamp"} if (psi[t] != free[t])[values.argmax()].any() else ())
        if t + 1 == len(STEPS) or TRACE[t + 1] != TRACE[t]:
            return PHI[t] + GAMMA * best
        if best @ z[t] - values[ACTION[t + 1]] > 0.03 * np.linalg.norm(z[t] * target["scale"]):
            seen.add("cut")
            return PHI[t] + GAMMA * best
        seen.add("trace")
        return PHI[t] + GAMMA * (best + return_from(t + 1) - psi[t, ACTION[t + 1]])

    return np.array([return_from(t) for t in ROWS])


def losses(online, z, targets):
    error, scale = network(online, OBS, z)[ROWS, ACTION] - targets, online["scale"]
    along_z = (error * z).sum(1) / np.linalg.norm(z * scale, axis=1)
    return np.array([np.mean(WEIGHT[:, None] * (error / scale) ** 2), np.mean(WEIGHT * along_z**2)])


def gradient(online, name, z, targets):
    """By central differences."""
    found = np.zeros_like(online[name])
    for index in np.ndindex(found.shape):
        for step in (1e-6, -1e-6):
            moved = online[name].copy()
            moved[index] += step
            found[index] += (
                losses(online | {name: moved}, z, targets) @ [1, VALUE_WEIGHT] / step / 2
            )
    return found


class Reference:
    def __init__(self, online, target, total_updates):
        self.online, self.target, self.total_updates = online, target, total_updates
        self.moments = {name: np.zeros((2, *weight.shape)) for name, weight in online.items()}
        self.target_square, self.updates, self.seen = np.zeros(2), 0, set()

    def update(self, z):
        scale = np.sqrt(np.maximum(self.target_square, np.mean(PHI**2, axis=0)))
        for weights in (self.online, self.target):
            ratio = np.tile(weights["scale"] / scale, 3)
            weights["head.weight"] = weights["head.weight"] * ratio[:, None]
            weights["head.bias"], weights["scale"] = weights["head.bias"] * ratio, scale
            weights[MEAN], weights[VARIANCE] = OBS.mean(keepdims=True), OBS.var(keepdims=True)
        targets = td_targets(self.target, z, self.seen)

        found = losses(self.online, z, targets)
        trained = [name for name in self.online if not name.startswith(UNTRAINED)]
        gradients = {name: gradient(self.online, name, z, targets) for name in trained}
        rate = PEAK_RATE * (self.updates + 1) / 100 * (1 - self.updates / self.total_updates)
        self.updates += 1
        for name, g in gradients.items():
            mean, square = self.moments[name]
            mean += 0.1 * (g - mean)
            square += 0.001 * (g**2 - square)
            size = np.sqrt(square / (1 - 0.999**self.updates)) + 1e-8
            step = mean / (1 - 0.9**self.updates) / size + DECAY * self.online[name]
            self.online[name] = self.online[name] - rate * step

        for name, weight in self.online.items():
            moved = (1 - TARGET_RATE) * self.target[name] + TARGET_RATE * weight
            self.target[name] = weight if name.startswith(UNTRAINED) else moved
        self.target_square += (np.mean(targets**2, axis=0) - self.target_square) / self.updates
        return found


def random_psi(learner, rng):
    weights = {k.removeprefix("psi."): v for k, v in learner.model.weights().items()}
    noisy = {
        name: (weight + rng.normal(0, 0.7, weight.shape)).astype(np.float32)
        for name, weight in weights.items()
        if not name.startswith(UNTRAINED)
    }
    return weights | noisy


@pytest.mark.parametrize("seed", range(3))
def test_three_updates_are_those_of_numpy(seed):
    plan = runs.plan(
        *(f"seed={seed}", f"gamma={GAMMA}", "network.hidden=[6]", "learner.optimiser=adam"),
        *(f"learner.batch_size={len(STEPS)}", "learner.trace_steps=3"),
        *(f"learner.target_rate={TARGET_RATE}", f"learner.value_loss_weight={VALUE_WEIGHT}"),
        f"learner.learning_rate={PEAK_RATE}",
    )
    (learner, update), rng = learners.fed(plan), np.random.default_rng(seed)
    online, target = random_psi(learner, rng), random_psi(learner, rng)
    learner.model.load_weights({f"psi.{name}": weight for name, weight in online.items()})
    learner.method.target.load_state_dict({k: torch.tensor(v) for k, v in target.items()})
    reference = Reference(
        *({k: v.astype(float) for k, v in each.items()} for each in (online, target)),
        plan.pace.total_updates,
    )
    pack, tasks = plan.spec.env.observations.pack, np.float32(rng.normal(size=PHI.shape))
    rows = Transitions(
        pack(OBS), ACTION, np.float32(PHI), pack(NEXT_OBS), TERMINATED, TRUNCATED, tasks
    )
    batch = replace(Batch.of(rows), follows=torch.tensor(FOLLOWS), weight=torch.tensor(WEIGHT))

    for _ in range(3):
        z = rng.normal(size=PHI.shape)
        z /= np.linalg.norm(z, axis=1, keepdims=True)
        learner.method.draw_z = lambda _, z=z: torch.tensor(z).float()
        metrics = update(batch)
        found = [metrics["learner/vector_loss"], metrics["learner/value_loss"]]
        np.testing.assert_allclose(found, reference.update(z[TRACE]), rtol=1e-4)

    assert reference.seen == {"clamp", "cut", "trace"}
    weights, target = learner.model.weights(), learner.method.target.state_dict()
    for name in online.keys() - {"encoder.0.standardise.batches", "bounds"}:
        close = {"rtol": 1e-4, "atol": 1e-4, "err_msg": name}
        np.testing.assert_allclose(weights[f"psi.{name}"], reference.online[name], **close)
        np.testing.assert_allclose(target[name], reference.target[name], **close)
