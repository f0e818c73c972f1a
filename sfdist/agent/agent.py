"""The agent that users load: numpy in, numpy out, with no Ray and no environment."""

import numbers
import os
import typing
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from sfdist.agent import inference
from sfdist.agent.episode import Episode, leaves_of, legal_in
from sfdist.agent.features.phi import LearnedPhi
from sfdist.agent.inference import (
    Reward,
    checked_actions,
    checked_column,
    checked_sequence,
    checked_steps,
    rewards_by,
)
from sfdist.agent.model import Model
from sfdist.agent.policy import unit
from sfdist.agent.region import is_outside
from sfdist.agent.saved import read_agent, read_steps
from sfdist.base.errors import InputError, SfdistWarning
from sfdist.base.paths import Location, location
from sfdist.config.schema import CANDIDATE_CHOICES, CandidateChoice
from sfdist.config.values import AgentStep
from sfdist.data.actions import FactoredActions
from sfdist.data.transitions import Transitions

Candidates = CandidateChoice | ArrayLike | None
_PROBED_ROWS = 64


class Agent:
    """A trained agent, from `load`. It takes observations as the environment gives them.

    `dim` is the number of features, and `gamma` the discount. `psi_gamma` is the discount under
    which psi sums the features, which `learner.psi_gamma` may lower. `env_steps` is the agent's
    age, which on a data set counts updates.

    Both `w` and `z` weigh the features, and only their directions matter. With learned features,
    take them from `infer_task` or `goal_task`. Acting is deterministic.
    """

    def __init__(self, model: Model, env_steps: int, steps: Transitions | None = None) -> None:
        self._model, self._steps = model, steps
        self._env = model.spec.env
        self.env_steps = env_steps
        self.gamma, self.psi_gamma = model.spec.gamma, model.spec.discount
        self.dim = model.features.dim
        self._may_warn_of_outside = model.spec.region is not None

    @property
    def training_tasks(self) -> np.ndarray:
        """The saved `training` candidates, as unit vectors `[n, d]`."""
        return self._model.training_candidates().numpy().copy()

    def act(self, obs: Any, w: ArrayLike, candidates: Candidates = None, mask: Any = None) -> Any:
        """The GPI action for the weights `w`, as the environment takes it.

        `candidates` is `"trusted"`, `"task"`, `"training"`, `"both"`, `"routes"`, or an array
        `[n, d]` of the policies to choose among. The default is the run's own. The action obeys
        the `mask`. It warns once of a `w` outside the trained tasks. An agent with memory needs
        `episode`.
        """
        weights, masks = self._vectors(w, "w", 1), None if mask is None else [mask]
        return self._env.actions.one_to_env(self._actions([obs], weights, candidates, masks)[0])

    def act_batch(
        self,
        observations: Iterable[Any],
        w: ArrayLike,
        candidates: Candidates = None,
        mask: Any = None,
    ) -> np.ndarray:
        """An array with an action for each observation, under one `w` or one for each."""
        listed, weights = checked_sequence(observations), self._vectors(w, "w", 1, 2)
        if weights.ndim == 2 and len(weights) != len(listed):
            raise InputError(f"w has {len(weights)} rows for {len(listed)} observations")
        if not listed:
            return self._env.actions.to_env(self._env.actions.zeros(0))
        return self._env.actions.to_env(self._actions(listed, weights, candidates, mask))

    def episode(self, w: ArrayLike, candidates: Candidates = None) -> Episode:
        """An object whose `act(obs, mask=None)` gives the actions of one episode in turn.

        It keeps any memory, and works for every agent. Make a new one at each reset, and play the
        actions that it gives.
        """
        direction = self._directions(self._vectors(w, "w", 1), stacklevel=3)
        return Episode(self._model, direction, self._candidates(candidates, 1))

    def predicted_returns(
        self, obs: Any, w: ArrayLike, candidates: Candidates = None, mask: Any = None
    ) -> np.ndarray:
        """The discounted sum of each feature, as `[d]`, that the policy for `w` expects from here.

        Its dot product with `w` is the predicted return. It can be well off where two policies
        nearly tie. With memory, `obs` is taken as the first of an episode.
        """
        if self._model.spec.baseline == "uvfa":
            raise InputError("agent.predicted_returns: baseline=uvfa learns values, and no psi")
        return self.episode(w, candidates)._step(obs, mask).psi[0].numpy()

    def successor_features(self, obs: Any, z: ArrayLike, action: Any = None) -> np.ndarray:
        """psi of policy `z` for this action, as `[d]`, in the features' own units.

        With no action, it is `[actions, d]` for a `Discrete` space and for listed joint actions,
        whose last dimension changes fastest. For a `Box` it is that of the policy's own action.
        Factored actions need an `action`. The psi of an illegal action is untrained. With memory,
        `obs` is taken as the first of an episode.
        """
        index = self._policy_indices(z, "z", 1)[None]
        seen = self._model.at_start(leaves_of(self._env, [obs]))
        if action is not None:
            taken = torch.tensor(checked_actions(self._env, [action], rows=1))
            return self._model.psi_of_action(seen, index, taken)[0].numpy()
        if isinstance(self._env.actions, FactoredActions):
            raise InputError(
                "agent.successor_features: the actions are too many to list; pass action="
            )
        return self._model.successor_features(seen, index)[0].contiguous().numpy()

    def features(self, obs: Any = None, action: Any = None, next_obs: Any = None) -> np.ndarray:
        """The learned features of one step, as `[d]`, or of a row of steps, as `[n, d]`.

        Features of the state need only `next_obs`. Only the environment knows given ones.
        """
        self._learned("agent.features")
        if next_obs is not None and not inference.is_batch(self._env.observations, next_obs):
            return self._phi(*(None if x is None else [x] for x in (obs, action, next_obs)))[0]
        return self._phi(obs, action, next_obs)

    def state_features(self, obs: Any) -> np.ndarray:
        """The state features of the kind `model`, which are alike for states that behave alike."""
        if (states := self._model.state_features) is None:
            raise InputError("agent.state_features needs features.kind=model")
        with torch.no_grad():
            return states(leaves_of(self._env, [obs]))[0].numpy()

    def infer_task(
        self,
        *,
        obs: Sequence[Any] | None = None,
        action: ArrayLike | None = None,
        next_obs: Sequence[Any] | None = None,
        reward: ArrayLike | Reward,
        cumulants: ArrayLike | None = None,
    ) -> np.ndarray:
        """The `w` that fits the rewards of these steps best. It warns if it fits them badly.

        Each argument has a row for each step. Beside `reward`, given features need `cumulants`,
        features of the state need `next_obs`, and other kinds need `obs`, `action` and `next_obs`.

        Or give only `reward`, as a function `(obs, action, next_obs)` that returns a number. It is
        called once for each of the steps that were saved with the agent.
        """
        fit = self.fit_task(
            obs=obs, action=action, next_obs=next_obs, reward=reward, cumulants=cumulants
        )
        if fit.doubt:
            warnings.warn(f"infer_task: {fit.doubt}", SfdistWarning, stacklevel=2)
        return fit.w

    def fit_task(
        self,
        *,
        obs: Sequence[Any] | None = None,
        action: ArrayLike | None = None,
        next_obs: Sequence[Any] | None = None,
        reward: ArrayLike | Reward,
        cumulants: ArrayLike | None = None,
    ) -> inference.TaskFit:
        """As `infer_task`, but it returns an object with `w`, `explained` and `doubt`.

        `explained` is the share of the reward's variance that the fit explains, and is NaN if
        every reward is zero. `doubt` is the text of the warning, or None.
        """
        if callable(reward):
            steps = self._saved_steps(obs, action, next_obs, cumulants)
            phi, reward = self._model.phi(steps), rewards_by(reward, "reward", self._env, steps)
        elif self._model.spec.features.is_learned:
            phi = self._phi(obs, action, next_obs)
        elif cumulants is None:
            raise InputError("this agent's features are given, so infer_task needs cumulants=")
        else:
            phi = self._vectors(cumulants, "cumulants", 2)
        rewards = checked_column(reward, "reward", len(phi))[:, None]
        return self._model.fit_tasks(phi, rewards)[0]

    def goal_task(self, obs: Any) -> np.ndarray:
        """The unit `w` of a reward for being at this observation, for reward-free features."""
        features = self._learned("agent.goal_task")
        if features.has_tasks:
            raise InputError(
                "agent.goal_task needs features learned with no reward, such as fb or laplacian"
            )
        record = inference.checked_records(self._env, [obs])
        inference.require_in_space(self._env.observations, record, "obs")
        return self._model.goal_task(record)

    def _saved_steps(self, *given: Any) -> Transitions:
        if any(each is not None for each in given):
            raise InputError(
                "reward: a function is called on the steps that were saved with the agent, so "
                "give no others beside it"
            )
        if self._steps is None:
            raise InputError(
                "reward: no steps were saved with this agent, so give some with their rewards"
            )
        if (counted := self._model.planned_steps()) is None:
            return self._steps
        unpaid = np.zeros((len(counted), self._env.num_cumulants), np.float32)
        counted = replace(counted, cumulants=unpaid, task=unpaid)  # so that no rare one is missed
        return Transitions.concatenate([self._steps, counted])

    def _phi(self, obs: Any, action: Any, next_obs: Any) -> np.ndarray:
        """What is not given is made up, which is sound only if the features do not read it."""
        if next_obs is None:
            raise InputError("this agent's features are learned, so they need next_obs=")
        after, actions = checked_sequence(next_obs), self._env.actions
        filler = actions.to_env(actions.zeros(len(after)))
        before, taken = after if obs is None else obs, filler if action is None else action
        phi = self._model.phi(steps := checked_steps(self._env, before, taken, after))
        if self._learned("next_obs").kind.reads_only_next_obs:
            return phi
        rows, rng = np.arange(_PROBED_ROWS) % len(steps), np.random.default_rng(0)
        others = {
            "obs": self._env.observations.examples(_PROBED_ROWS),
            "action": actions.random(rng, _PROBED_ROWS),
        }
        for name, given in ("obs", obs), ("action", action):
            if given is None:
                other = self._model.phi(replace(steps[rows], **{name: others[name]}))
                if not np.array_equal(other, self._model.phi(steps[rows])):
                    raise InputError(f"this agent's features read {name} too, so they need {name}=")
        return phi

    def _actions(
        self, observations: list[Any], weights: np.ndarray, candidates: Candidates, masks: Any
    ) -> np.ndarray:
        model, count = self._model, len(observations)
        # A baseline that keeps to one policy can still do plain GPI over given candidates.
        if (model if candidates is None else model.psi.memory).blank(0):
            raise InputError(
                "this agent must remember its episode so far, but act keeps no state. For each "
                "episode, make episode = agent.episode(w), and call episode.act(obs)"
            )
        leaves, legal = leaves_of(self._env, observations), legal_in(self._env, observations, masks)
        w, named = self._directions(weights, stacklevel=4), self._candidates(candidates, count)
        return model.choose(leaves, w.expand(count, -1), named, legal).action.numpy()

    def _directions(self, weights: np.ndarray, stacklevel: int) -> Tensor:
        self._model.require_playable(weights)
        w = _unit_tensor(np.atleast_2d(weights))
        if not weights.any(axis=-1).all():
            text = "w is zero, so every action is as good as any"
            warnings.warn(text, SfdistWarning, stacklevel=stacklevel)
        elif self._may_warn_of_outside and (outside := is_outside(self._model.trust(w))).any():
            self._may_warn_of_outside = False
            example = np.atleast_2d(weights)[outside.numpy()][0].round(3).tolist()
            text = f"w = {example!s:.200} lies {self._model.spec.outside_text}"
            warnings.warn(text, SfdistWarning, stacklevel=stacklevel)
        return w

    def _learned(self, what: str) -> LearnedPhi:
        if not isinstance(self._model.features, LearnedPhi):
            raise InputError(
                f"{what}: this agent's features are given, not learned: they are the "
                "environment's cumulants"
            )
        return self._model.features

    def _candidates(self, candidates: Candidates, batch: int) -> CandidateChoice | Tensor | None:
        if candidates is None:
            return None
        if not isinstance(candidates, str):
            z = self._policy_indices(candidates, "candidates", 1, 2)
            return z.reshape(-1, self.dim).expand(batch, -1, -1)
        if candidates not in CANDIDATE_CHOICES:
            raise InputError(
                f"candidates must be {', '.join(CANDIDATE_CHOICES)} or an array, not {candidates}"
            )
        return typing.cast(CandidateChoice, candidates)

    def _policy_indices(self, z: ArrayLike, name: str, *ranks: int) -> Tensor:
        vectors = self._vectors(z, name, *ranks)
        if not vectors.size or not vectors.any(axis=-1).all():
            raise InputError(f"{name} must not be empty or zero: only a direction names a policy")
        return _unit_tensor(vectors)

    def _vectors(self, values: ArrayLike, name: str, *ranks: int) -> np.ndarray:
        try:
            vectors = np.asarray(values, dtype=np.float64)
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(
                f"{name} must be an array of numbers, not {values!r:.80}: {error}"
            ) from None
        if vectors.ndim not in ranks or vectors.shape[-1] != self.dim:
            shapes = " or ".join(f"[{'n, ' * (rank - 1)}{self.dim}]" for rank in ranks)
            raise InputError(f"{name} must have shape {shapes}, not {list(vectors.shape)}")
        if not np.isfinite(vectors).all():
            raise InputError(f"{name} holds a NaN or infinity")
        return vectors


def load(run_dir: str | os.PathLike[str] | Location, step: AgentStep | None = None) -> Agent:
    """The latest `Agent` of a run, finished or not, or the one that it kept for this step.

    With `step="best"`, it is the one that did best on the validation episodes. It needs no
    environment, and imports no Ray.
    """
    if not isinstance(step, numbers.Real | None) and str(step) != "best":
        raise InputError(f"step must be a number of environment steps or 'best', not {step!r:.80}")
    spec, snapshot = read_agent(folder := location(run_dir).expanduser(), step)
    return Agent(snapshot.to_model(spec), snapshot.env_steps, read_steps(folder))


def _unit_tensor(vectors: np.ndarray) -> Tensor:
    return torch.tensor(unit(vectors), dtype=torch.float32)
