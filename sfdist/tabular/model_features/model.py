"""A feature model of a finite MDP, and how well it predicts."""

import os
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import safetensors.numpy
from numpy.typing import ArrayLike

from sfdist.base.errors import InputError
from sfdist.base.paths import Location, location
from sfdist.storage import checkpoint
from sfdist.tabular.abstraction import successor_matrices
from sfdist.tabular.mdp import FiniteMDP
from sfdist.tabular.planning import policy_matrix, state_values

ALPHA = 1e-3
_FILE = "model_features.safetensors"
_NORM_SLACK = 1e-10  # a stochastic P_phi comes back from F with this much rounding at most


class Errors(NamedTuple):
    reward: float  # epsilon_r of (10)
    successor: float  # epsilon_psi of (11)


class PolicyFit(NamedTuple):
    value_error: float  # |Phi v_phi - v|, in the worst state
    bound: float | None


@dataclass(frozen=True, eq=False)
class ModelFeatures:
    phi: np.ndarray  # Phi [S, n]
    rewards: np.ndarray  # r_phi [A, n]
    successors: np.ndarray  # F [A, n, n], whose mean belongs to the uniform policy
    gamma: float

    @cached_property
    def transitions(self) -> np.ndarray:
        """P_phi^a = (F^a - I) F^-1 / gamma, as [A, n, n]. NaN if F is singular."""
        try:
            inverse = np.linalg.inv(self.successors.mean(0))
        except np.linalg.LinAlgError:
            return np.full_like(self.successors, np.nan)
        return (self.successors - np.eye(len(inverse))) @ inverse / self.gamma

    @property
    def transition_norm(self) -> float:
        """max_a |P_phi^a| in the infinity norm. Theorem 2 needs it to be at most 1."""
        return _norm(self.transitions)

    def residuals(self, mdp: FiniteMDP) -> tuple[np.ndarray, np.ndarray]:
        """Phi r_phi^a - r^a as [A, S], and Phi + gamma P^a Phi F - Phi F^a as [A, S, n]."""
        self._require_fit(mdp)
        future = self.gamma * mdp.expect_next(self.phi @ self.successors.mean(0))
        return (
            self.rewards @ self.phi.T - mdp.rewards(),
            self.phi + future - self.phi @ self.successors,
        )

    def loss(self, mdp: FiniteMDP, alpha: float = ALPHA) -> float:
        """Equation (13)."""
        reward, successor = self.residuals(mdp)
        return float(((reward**2).sum() + alpha * (successor**2).sum()) / mdp.num_actions)

    def errors(self, mdp: FiniteMDP) -> Errors:
        reward, successor = self.residuals(mdp)
        return Errors(float(np.abs(reward).max()), _norm(successor))

    def bound(self, mdp: FiniteMDP) -> float | None:
        """Theorem 2's bound (12), or None where its condition fails.

        It covers the policies that Algorithm 2 projects without loss; `assess` bounds any policy.
        """
        return self._bound(mdp, value_norm=0, projection_loss=0)

    def evaluate(self, mdp: FiniteMDP, policy: ArrayLike) -> np.ndarray | None:
        """Algorithm 2's v_phi [n], solved for directly. None if its iteration would diverge."""
        pi, pseudo_inverse = policy_matrix(mdp, policy), np.linalg.pinv(self.phi)
        self._require_fit(mdp)
        projected = pseudo_inverse @ (pi[:, :, None] * self.phi)  # Phi^+ Pi^a Phi
        step = self.gamma * (projected @ self.transitions).sum(0)
        if not _norm(step) < 1 and not (np.isfinite(step).all() and _radius(step) < 1):
            return None
        reward = np.einsum("aij,aj->i", projected, self.rewards)
        return np.linalg.solve(np.eye(len(step)) - step, reward)

    def assess(self, mdp: FiniteMDP, policy: ArrayLike) -> PolicyFit | None:
        """A policy's value error, with a bound that counts what Algorithm 2's projection loses."""
        values = self.evaluate(mdp, policy)
        if values is None:
            return None
        q = (self.rewards + self.gamma * self.transitions @ values) @ self.phi.T
        lost = np.abs((policy_matrix(mdp, policy) * q).sum(0) - self.phi @ values).max()
        error = np.abs(self.phi @ values - state_values(mdp, policy)).max()
        return PolicyFit(float(error), self._bound(mdp, np.abs(values).max(), lost))

    def in_basis(self, centroids: np.ndarray) -> Self:
        """Algorithm 1's projection. The centroids, as rows of M, become the unit vectors."""
        inverse = np.linalg.inv(centroids)
        return replace(
            self,
            phi=self.phi @ inverse,
            rewards=self.rewards @ centroids.T,
            successors=centroids @ self.successors @ inverse,
        )

    def with_condition(self) -> Self:
        """Make Theorem 2 apply: shrink each row of P_phi whose norm exceeds 1, and rebuild F."""
        if self.transition_norm <= 1 + _NORM_SLACK:
            return self
        transitions = np.nan_to_num(self.transitions)
        shrunk = transitions / np.abs(transitions).sum(axis=2, keepdims=True).clip(min=1)
        return replace(self, successors=successor_matrices(shrunk, self.gamma))

    def save(self, run_dir: str | os.PathLike[str] | Location) -> None:
        """Add a checkpoint to a folder."""
        arrays = {f.name: np.array(getattr(self, f.name), order="C") for f in fields(self)}
        with checkpoint.saving(location(run_dir).expanduser(), env_steps=0) as draft:
            draft.write(_FILE, safetensors.numpy.save(arrays))

    @classmethod
    def load(cls, run_dir: str | os.PathLike[str] | Location) -> Self:
        files = checkpoint.load_latest(location(run_dir).expanduser(), [_FILE]).files
        if _FILE not in files:
            raise InputError(f"{run_dir}: holds an agent, not Model Features; use sfdist.load")
        arrays = safetensors.numpy.load(files[_FILE])
        return cls(arrays["phi"], arrays["rewards"], arrays["successors"], arrays["gamma"].item())

    def _bound(self, mdp: FiniteMDP, value_norm: float, projection_loss: float) -> float | None:
        if not self.transition_norm <= 1 + _NORM_SLACK:
            return None
        errors, horizon = self.errors(mdp), 1 / (1 - self.gamma)
        # The proof takes |v_phi| <= |r_phi| / (1 - gamma), which a real-valued Phi may break.
        value_norm = max(value_norm, np.abs(self.rewards).max() * horizon)
        rounding = len(self.phi) * np.finfo(float).eps * _norm(self.phi)
        model_error = (errors.successor * (1 + self.gamma) + rounding) * value_norm
        return float((errors.reward + model_error + projection_loss) * horizon)

    def _require_fit(self, mdp: FiniteMDP) -> None:
        mine = (len(self.phi), len(self.rewards), self.gamma)
        if mine != (theirs := (mdp.num_states, mdp.num_actions, mdp.gamma)):
            raise InputError(f"the model has (states, actions, gamma) {mine}, but the MDP {theirs}")


def require_suitable(mdp: FiniteMDP) -> None:
    if not 0 < mdp.gamma < 1:
        raise InputError(f"gamma: Model Features need 0 < gamma < 1, not {mdp.gamma}")
    if mdp.features.shape[2] != 1:
        raise InputError(
            f"mdp: Model Features need rewards [actions, states], not {list(mdp.features.shape)}"
        )


def _norm(matrices: np.ndarray) -> float:
    return float(np.abs(matrices).sum(axis=-1).max())


def _radius(matrix: np.ndarray) -> float:
    return float(np.abs(np.linalg.eigvals(matrix)).max())
