"""r_phi and F for a frozen Phi."""

from dataclasses import replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from sfdist.base.errors import InputError
from sfdist.tabular.mdp import FiniteMDP
from sfdist.tabular.model_features.gradient import Descent, random_model
from sfdist.tabular.model_features.model import ModelFeatures, require_suitable

RefitMethod = Literal["least-squares", "gradient"]
_STEPS, _LEARNING_RATE = 30_000, 0.1  # Figure 4's


def refit(
    mdp: FiniteMDP, phi: ArrayLike, method: RefitMethod = "least-squares", seed: int = 0
) -> ModelFeatures:
    """Minimise loss (13) over r_phi and F: in closed form, or by the paper's gradient steps."""
    require_suitable(mdp)
    frozen = np.array(phi, dtype=np.float64)
    if frozen.ndim != 2 or len(frozen) != mdp.num_states or not np.isfinite(frozen).all():
        raise InputError(f"phi must be finite with shape [{mdp.num_states}, n], not {frozen.shape}")
    if method == "least-squares":
        return _least_squares(mdp, frozen)
    if method != "gradient":
        raise InputError(f"method must be least-squares or gradient, not {method}")
    start = replace(random_model(mdp, frozen.shape[1], np.random.default_rng(seed)), phi=frozen)
    descent = Descent(mdp, start, _LEARNING_RATE, train_phi=False)
    descent.run(_STEPS)
    return descent.model


def _least_squares(mdp: FiniteMDP, phi: np.ndarray) -> ModelFeatures:
    """Write gamma P^a Phi = Phi C^a + E^a, with E^a orthogonal to Phi.

    Given their mean F, the best F^a are F + (C^a - C) F, where C is the mean of the C^a. Every
    action is then left with the residual Phi (I - (I - C) F) + E^a F, which is linear in F.
    """
    pseudo_inverse = np.linalg.pinv(phi)
    following = mdp.gamma * mdp.expect_next(phi)
    inside = pseudo_inverse @ following
    outside = (following - phi @ inside).reshape(-1, phi.shape[1]) / np.sqrt(mdp.num_actions)
    design = np.vstack([phi - phi @ inside.mean(0), outside])
    mean = np.linalg.lstsq(design, np.vstack([phi, np.zeros_like(outside)]))[0]
    successors = mean + (inside - inside.mean(0)) @ mean
    return ModelFeatures(phi, mdp.rewards() @ pseudo_inverse.T, successors, mdp.gamma)
