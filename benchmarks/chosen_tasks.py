"""The default method, with half of its tasks where the policy is still wrong or still changes.

Both are read from psi at a few starts. The first is GPI-LS's priority (Alegre et al. 2023).
"""

import numpy as np
import torch
from scipy.spatial import KDTree

from sfdist.agent.policy import unit
from sfdist.data.tensors import to_tensors
from sfdist.envs.factory import EnvFactory
from sfdist.learning.tasks import TaskSampler
from sfdist.methods.usfa import Usfa

POOL, STARTS, DRAWS_FROM_A_POOL = 256, 4, 256


class ChosenTasks(TaskSampler):
    def __init__(self, config, model):
        super().__init__(config.tasks, model.features.dim)
        self.is_custom = True  # so that the learner asks for its z too
        env = EnvFactory(config.env).make()
        self.starts = np.array([env.reset(seed) for seed in range(STARTS)], env.layout.dtype)
        self.model, self.drawn = model, DRAWS_FROM_A_POOL

    def sample(self, rng, count):
        if self.drawn >= DRAWS_FROM_A_POOL:
            self.pool, self.drawn = super().sample(rng, POOL), 0
            self.chances = self.chances_of(self.pool)
        self.drawn += count
        chosen = rng.choice(self.pool, count, p=self.chances)
        return np.where(rng.random((count, 1)) < 0.5, chosen, super().sample(rng, count))

    def chances_of(self, tasks):
        w = torch.tensor(unit(tasks)).repeat_interleave(STARTS, 0)
        psi = self.model.choose(to_tensors(np.tile(self.starts, POOL)), w, "task").psi
        values = psi.view(POOL, STARTS, -1).mean(1).double().numpy()
        wrong = (tasks @ values.T).max(1) - (tasks * values).sum(1)
        distances, near = KDTree(tasks).query(tasks, range(2, 6))
        scaled = values / (values.std(0) + 1e-12)
        changing = (np.linalg.norm(scaled[near] - scaled[:, None], axis=2) / distances).mean(1)
        chances = sum((each + 1e-9) / (each + 1e-9).sum() for each in (wrong.clip(0), changing))
        return chances / chances.sum()


class WithChosenTasks(Usfa):
    @classmethod
    def played_tasks(cls, config, model):
        return ChosenTasks(config, model)
