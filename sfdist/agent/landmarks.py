"""Acts on any reward by the policies of goals, which psi learns far more exactly than others."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sfdist.agent.features.phi import LearnedPhi
from sfdist.agent.model import Model, ModelSpec
from sfdist.agent.policy import Choice
from sfdist.config.schema import CandidateChoice
from sfdist.data.tensors import Observations

_CANDIDATES = 8
_SAME_GOAL = 0.9  # as a cosine
_MOST_GAMMA = 0.999


class LandmarkModel(Model):
    """Its candidates are the goals of the remembered states that the task pays most for."""

    features: LearnedPhi
    landmarks: Tensor  # [n, d], the phi of distinct states; the unused rows are zero
    landmark_goals: Tensor  # [n, d], their unit z

    def __init__(self, spec: ModelSpec, seed: int = 0) -> None:
        super().__init__(spec, seed)
        for name in ("landmarks", "landmark_goals"):
            self.register_buffer(name, torch.zeros(spec.landmarks, self.features.dim))
        self.remember(self.training_tasks.reshape(-1, self.features.dim))

    @torch.no_grad()
    def remember(self, phi: Tensor) -> None:
        """The first of these rows that are distinct. Two features are enough to tell."""
        rough = (phi := phi[phi.any(1)])[:, [0, -1]].cpu().numpy().round(3)
        firsts = np.sort(np.unique(rough[:, 0] + 1j * rough[:, 1], return_index=True)[1])
        distinct = phi[firsts[: len(self.landmarks)]]
        self.landmarks.zero_()[: len(distinct)] = distinct
        self.landmark_goals.copy_(
            functional.normalize(self.features.goal_weights(self.landmarks), dim=1)
        )

    def training_candidates(self) -> Tensor:
        places = torch.linspace(0, self._used - 1, len(self.training_tasks))
        return self.landmark_goals[places.long()]

    @property
    def _used(self) -> int:
        return max(int(self.landmarks.any(1).sum()), 1)

    def _candidates(self, w: Tensor, candidates: CandidateChoice | Tensor) -> Tensor:
        if isinstance(candidates, Tensor) or candidates == "task":
            return super()._candidates(w, candidates)
        task, goals = w[:, None], self.landmark_goals[self._best_paid(w)[1]]
        if candidates == "trusted":  # a task may be the goal of a state between the landmarks
            is_goal = (goals[:, 0] * w).sum(1, keepdim=True) > _SAME_GOAL
            goals[:, 0] = w.where(is_goal, goals[:, 0])
        return torch.cat([task, goals], dim=1) if candidates == "both" else goals

    def _trusted(self, obs: Observations, z: Tensor, w: Tensor, mask: Tensor | None) -> Choice:
        """Follows the goal with the most reward after the discount of getting there.

        That needs psi only along each goal's own z. Plain GPI reads it along w, where it errs by
        more than the gaps between actions, and the agent then stalls.
        """
        (gain, index), (rows, count) = self._best_paid(w), z.shape[:2]
        psi = self._bounded_psi(obs, z).flatten(0, 1)[:, None]
        legal = None if mask is None else mask.repeat_interleave(count, 0)
        own = self.policy.greedy(psi, z.flatten(0, 1), legal)
        at_goal = (self.landmarks[index] * z).sum(2) / (1 - min(self.spec.gamma, _MOST_GAMMA))
        discount = (own.value.view(rows, count) / at_goal).nan_to_num().clamp(0, 1)
        candidate = (discount * gain).argmax(1)
        chosen = torch.arange(rows) * count + candidate
        return Choice(own.action[chosen], candidate, own.psi[chosen], (own.psi[chosen] * w).sum(1))

    def _best_paid(self, w: Tensor) -> tuple[Tensor, Tensor]:
        """The rewards above the landmarks' mean, and their indices, as [batch, candidates]."""
        rewards = w @ self.landmarks[: self._used].T
        gain, index = (rewards - rewards.mean(1, keepdim=True)).topk(
            min(_CANDIDATES, rewards.shape[1])
        )
        return gain, index
