"""Each method's losses and gradients against those that the release before `Method` gave."""

from dataclasses import replace

import numpy as np
import pytest
import runs
import torch

from sfdist.base.state import from_bytes
from sfdist.data.batch import Batch
from sfdist.data.tensors import as_tensor, as_tensors, to_tensors
from sfdist.data.transitions import Transitions
from sfdist.learning.metrics import checked_loss
from sfdist.methods.features import chances

FOLDER = runs.ROOT / "tests/fixtures/pinned-losses"
PINNED = [path for path in sorted(FOLDER.glob("*.npz")) if not path.stem.endswith("-data")]


def stored_batch(pin):
    rows = pin["rows"]
    batch = Batch.of(Transitions(**{name: rows[name] for name in Transitions.__annotations__}))
    # Only a GRU reads on past the end of a trace.
    follows = rows["follows"] if "is_burn_in" in rows else pin["trace"] != np.arange(len(batch))
    extra = {name: to_tensors(rows[name]) for name in ("earlier_obs", "later_obs") if name in rows}
    weight = as_tensor(~rows.get("is_burn_in", np.zeros(len(batch), bool))).float()
    return replace(batch, follows=as_tensor(follows), weight=weight, window=len(batch), **extra)


def as_released(*settings):
    """With the method and the parts that a run of that release goes on with."""
    is_usfa = {"features.kind=hilp", "features.kind=laplacian"} & set(settings)
    plan = runs.plan(*settings, *["method.kind=sfdist.methods.usfa:Usfa"] * bool(is_usfa))
    return replace(plan, spec=replace(plan.spec, plans=False, least_chance=1, support_modes=1))


@pytest.mark.parametrize("path", PINNED, ids=lambda path: path.stem)
def test_losses_and_gradients_are_the_pinned_ones(path):
    pin, data = from_bytes(path.read_bytes()), str(path).replace(".npz", "-data.npz")
    learner = as_released(*(s.replace("{data}", data) for s in pin["settings"])).learner(None)
    model, main = learner.model, learner.method
    model.load_weights(pin["weights"])
    main.target.load_state_dict(as_tensors(pin["target"]))
    main.target_square.copy_(as_tensor(pin["target_square"]))
    main.extremes.copy_(as_tensor(pin["bounds"]))
    main.draw_z = lambda _: as_tensor(pin["z"])
    step = next(step for step in learner.steps if step.name == pin["step"])

    with torch.no_grad():
        batch = learner._with_phi(stored_batch(pin))
        np.testing.assert_allclose(batch.phi, pin["phi"], rtol=1e-4, atol=1e-5)
        if step.name == "psi":
            main.before_block(range(pin["update"], pin["update"] + 1))
        elif step.name == "actor":  # the release's took the scale as the critics had left it
            main.adapt_scale = lambda *_: None
        if step.method is main:
            batch = main.targets(main.prepare(batch))
        elif "drawn" in pin:
            require_the_same_chances(step.method, batch, pin)
            drawn = {name: as_tensor(pin[name]) for name in ("task", "reward", "weight")}
            batch = batch.shuffled(as_tensor(pin["drawn"])).adding(**drawn)
    loss, logged = checked_loss(step.name, step.turn(pin["update"]).loss(batch))
    loss.backward(inputs=step.weights)

    found = [each.item() for each in logged.values()]
    np.testing.assert_allclose(found, np.ravel(pin["losses"]), rtol=1e-4, atol=1e-6)
    gradients = {name: w.grad for name, w in model.named_parameters() if w.grad is not None}
    assert gradients.keys() == pin["gradients"].keys()
    rounding = 1e-6 * max(map(np.linalg.norm, pin["gradients"].values()))
    for name, wanted in pin["gradients"].items():
        gap = np.linalg.norm(gradients[name].numpy() - wanted)
        assert gap <= 1e-4 * np.linalg.norm(wanted) + rounding, name


def require_the_same_chances(method, batch, pin):
    method.reward_square_sum.fill_(pin["totals"][0])
    method.rewarded_rows.fill_(pin["totals"][1])
    seen = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "sfdist.methods.features.chances", lambda *both: seen.append(chances(*both)) or seen[0]
        )
        method.prepare(batch)
    np.testing.assert_allclose(seen[0], pin["chance"], rtol=1e-3, atol=1e-7)
