"""Everything that an agent has learned, and the description from which it is rebuilt."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from sfdist.agent import upgrade
from sfdist.agent.counts import Counts
from sfdist.agent.features.phi import LearnedPhi, build_features
from sfdist.agent.features.rewarded import SampledModelFeatures
from sfdist.agent.inference import TaskFit, fit_tasks, undetermined
from sfdist.agent.landmarks import Landmarks
from sfdist.agent.planner import OwnPolicy, build_planner, why_not_planned
from sfdist.agent.policy import Choice, policy_for, unit
from sfdist.agent.region import TrainedRegion, trust
from sfdist.agent.router import Router, build_router
from sfdist.base import plugins
from sfdist.base.errors import InputError
from sfdist.base.seeding import seeded_globals
from sfdist.config.schema import Baseline, CandidateChoice, FeaturesConfig, NetworkConfig
from sfdist.data.actions import FactoredActions
from sfdist.data.batch import Batch
from sfdist.data.tensors import Observations, as_arrays, as_tensors
from sfdist.data.transitions import EnvSpec, Transitions, Weights
from sfdist.nets.encoders import AbstractionFirst, Encoder
from sfdist.nets.explorer import Explorer
from sfdist.nets.memory import Carry, build_memory
from sfdist.nets.own_psi import OwnPsi
from sfdist.nets.psi import DiscretePsi, PsiNetwork, ScaledPsi, of_action
from sfdist.nets.support import SupportRule, build_support

_OWN_SHARE = 2 / 3  # of a trusted value that comes from z = w
_CHUNK_ROWS = 512
_WRAPPER_CANDIDATES = 32  # a plan or a route needs about as much memory for a row as so many
NO_ROUTES = "gpi.candidates: routes need features that were learned with no reward"
_MOST_FLOATS = 2**23  # in one tensor of a pass with no gradient
Candidates = CandidateChoice | Tensor | None
_METHODS = {  # by the names that checkpoints hold, so that the classes can move
    "usfa": "sfdist.methods.usfa:Usfa",
    "actor_critic": "sfdist.methods.actor_critic:ActorCritic",
    "fb": "sfdist.methods.fb:ForwardBackward",
    "hilp": "sfdist.methods.hilp:Hilp",
    "laplacian": "sfdist.methods.laplacian:Laplacian",
    "td_jepa": "sfdist.methods.td_jepa:TdJepa",
    "printed": "sfdist.methods.baselines:Printed",
    "uvfa": "sfdist.methods.baselines:Uvfa",
    "uvfa_actor_critic": "sfdist.methods.baselines:UvfaActorCritic",
    "per_task": "sfdist.methods.baselines:PerTask",
    "best_at_start": "sfdist.methods.baselines:BestAtStart",
    "test_task": "sfdist.methods.baselines:TestTask",
}


@dataclass(frozen=True)
class ModelSpec:
    env: EnvSpec
    network: NetworkConfig
    features: FeaturesConfig
    gamma: float
    candidates: CandidateChoice
    training_tasks: list[list[float]]  # unit vectors; without rewards, in phi's own space
    baseline: Baseline = "none"
    region: TrainedRegion | None = None  # checkpoints before format 4 do not say
    support: float = 0  # as `data.support`
    landmarks: int = 0  # the most states that it keeps for routes
    plans: bool = False  # as its `trusted` choice; before format 6, one with landmarks took routes
    least_chance: float = 1.0  # an action that the data takes this often is always supported
    support_modes: int = 1  # the most boxes of supported continuous actions
    waves: int = 0  # pairs of Fourier features that critics get of a few floats
    psi_gamma: float = 1.0  # as `learner.psi_gamma`
    method: str = "usfa"  # a built-in one's name, or the path of a user's own
    settings: dict[str, Any] = field(default_factory=dict)  # all of that method's
    explore: str = "epsilon"  # as `collectors.explore`
    # If it was refined from a reward-free agent, the length of each training task's w.
    reward_units: list[float] = field(default_factory=list)

    @property
    def discount(self) -> float:
        """The one under which psi sums phi."""
        return min(self.gamma, self.psi_gamma)

    @property
    def outside_text(self) -> str:
        """What to say of tasks that lie outside the region."""
        can_cover = self.baseline in ("none", "uvfa") and self.env.num_cumulants > 1
        can_cover &= not self.reward_units
        return (
            "outside the tasks that were trained on, where a policy may be far from optimal."
            + " Train with learner.z_tasks=sphere to learn those policies too." * can_cover
        )

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {
            "env": self.env.to_json(),
            "network": self.network.model_dump(mode="json"),
            "features": self.features.model_dump(mode="json"),
            "region": self.region and vars(self.region),
        }

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        data = upgrade.agent_description(data)
        parts: dict[str, Any] = {
            "env": EnvSpec.from_json(data["env"]),
            "network": NetworkConfig(**data["network"]),
            "features": FeaturesConfig(**data["features"]),
            "region": TrainedRegion(**data["region"]) if data.get("region") else None,
        }
        return cls(**data | parts)


class Model(nn.Module):
    """What a method trains, and all that an agent needs to act: `features`, `psi` and a policy.

    It is for discrete actions. Collectors, RLlib, a loaded agent and an exported file all run it.
    """

    training_tasks: Tensor
    centres: Tensor

    def __init__(self, spec: ModelSpec, seed: int = 0) -> None:
        super().__init__()
        self.spec = spec
        self.policy, memory = policy_for(spec.env.actions), build_memory(spec.env, spec.network)
        with seeded_globals(seed):
            self.features = build_features(spec.env, spec.features, spec.network, spec.gamma)
            self.psi = self.build_psi(replace(spec.env, observations=memory.layout))
            encoder, width, states = self.psi.encoder, self._encoded_width, self.state_features
            if spec.features.source and states and memory.layout is spec.env.observations:
                encoder = AbstractionFirst(states, spec.features.dim or 0, encoder, width)
            self.psi.memory, self.psi.encoder = memory, memory.around(encoder, width)
            rule = SupportRule(spec.support, spec.least_chance, spec.support_modes)
            self.support = build_support(spec.env.actions, width, spec.network.hidden, rule)
            if spec.explore == "rnd":
                self.explorer = Explorer(spec.env, spec.network)
        if spec.landmarks:
            self.landmarks = Landmarks(spec.landmarks, self.features.dim, width)
        is_listed = not (spec.env.is_continuous or isinstance(spec.env.actions, FactoredActions))
        can_plan = spec.plans and is_listed and spec.network.memory == "none"
        self.counts = Counts(spec.env) if can_plan else None
        self._wrappers: dict[Any, OwnPolicy | Router] = {}  # of these weights, by what built them
        self.register_buffer("training_tasks", torch.tensor(spec.training_tasks), persistent=False)
        centres = torch.tensor(spec.region.centres if spec.region else [])
        self.register_buffer("centres", centres, persistent=False)
        self.eval()

    def build_psi(self, env: EnvSpec) -> ScaledPsi:
        """`env` has the observations as any memory presents them."""
        kind = OwnPsi if ":" in self.spec.network.psi else PsiNetwork
        return kind(env, self.features.dim, self._psi_dim, self.spec.network)

    def fit_tasks(self, phi: np.ndarray, rewards: np.ndarray) -> list[TaskFit]:
        """The w of each reward. phi: [rows, d], rewards: [rows, tasks]"""
        fits = fit_tasks(phi, rewards, self.spec.features.is_learned, self.features.has_tasks)
        if (steps := self.planned_steps()) is None:
            return fits
        # A plan would seek out any step whose fitted reward is high for want of a label.
        unlabelled = np.unique(undetermined(phi, self.phi(steps)), axis=0)
        usual = np.tile(np.median(rewards, axis=0), (len(unlabelled), 1))
        guessed = fit_tasks(np.vstack([phi, unlabelled]), np.vstack([rewards, usual]), True)
        return [replace(fit, w=other.w) for fit, other in zip(fits, guessed, strict=True)]

    def planned_steps(self) -> Transitions | None:
        """One of each distinct step, if the agent can plan."""
        return None if self.counts is None or why_not_planned(self.counts) else self.counts.steps

    def summed(self, phi: Tensor) -> Tensor:
        """What psi is the discounted sum of. Its product with a task's w is the reward."""
        return phi

    def goal_tasks(self, phi: Tensor) -> Tensor:
        """The w, up to scale, of a reward for each step that has this reward-free phi."""
        return phi @ self.inverse_moment()

    def inverse_moment(self) -> Tensor:
        assert isinstance(self.features, LearnedPhi)
        return self.features.inverse_moment()

    def goal_task(self, record: np.ndarray) -> np.ndarray:
        """The unit w of a reward for being at this one observation."""
        actions = self.spec.env.actions.examples()
        there, unpaid = record.repeat(len(actions)), np.zeros((len(actions), 1), np.float32)
        phi = self.phi(Transitions.of_steps(there, actions, there, unpaid)).mean(0)
        return unit(self.goal_tasks(torch.tensor(phi)).double().numpy())

    def act(self, state: Tensor, z: Tensor, mask: Tensor | None = None) -> Tensor:
        """The action of each z's own policy, among those that are legal and supported.

        state: [batch, width], unit z: [batch, d], mask: [batch, actions]
        """
        assert isinstance(self.psi, DiscretePsi)
        psi = self.policy.bounded(self.psi.decode(state, z[:, None]), self.psi.bounds)
        return self.policy.greedy(psi, z, self.support.narrow(state, mask)).action

    @torch.no_grad()
    def seek_novelty(self, obs: Observations, mask: Tensor | None) -> Tensor:
        """The explorer's actions."""
        outputs = self.explorer(obs)
        if self.spec.env.is_continuous:
            return outputs.tanh()
        one = outputs.new_ones(len(outputs), 1)
        return self.policy.greedy(outputs[:, None, :, None], one, mask).action

    @property
    def state_features(self) -> nn.Module | None:
        """The network f of Model Features."""
        kind = getattr(self.features, "kind", None)
        return kind.states if isinstance(kind, SampledModelFeatures) else None

    @property
    def _encoded_width(self) -> int:
        return self.spec.network.hidden[0]

    @torch.no_grad()
    def phi(self, rows: Transitions) -> np.ndarray:
        """The features [rows, d] of any number of steps."""
        if not isinstance(self.features, LearnedPhi):
            return rows.cumulants
        parts = (rows[start : start + _CHUNK_ROWS] for start in range(0, len(rows), _CHUNK_ROWS))
        return torch.cat([self.features(Batch.of(part)) for part in parts]).numpy()

    @torch.no_grad()
    def training_candidates(self) -> Tensor:
        if self.spec.psi_gamma < 1 and not self.spec.plans and self.landmarks.count:
            goals = self.landmarks.kept.z  # such a psi was trained on nothing else
            return goals[torch.linspace(0, len(goals) - 1, len(self.training_tasks)).long()]
        return self.features.directions(self.training_tasks)

    def blank(self, count: int) -> Carry:
        """Empty if an action follows from the observation and w alone."""
        return self.psi.memory.blank(count)

    @torch.no_grad()
    def step(
        self,
        obs: Observations,
        w: Tensor,
        carry: Carry,
        candidates: Candidates,
        mask: Tensor | None,
    ) -> tuple[Choice, Carry]:
        """One step of some episodes, and what they carry on if they take its action."""
        seen, carry = self.psi.memory.step(obs, carry)
        choice, carry = self._choose_in_episode(seen, w, carry, candidates, mask)
        if not self._wrapper(candidates):
            choice = self.under_gamma(choice)
        return choice, self.psi.memory.with_action(carry, choice.action)

    @torch.no_grad()
    def at_start(self, obs: Observations) -> Observations:
        """What psi sees in episodes that begin with these."""
        return self.psi.memory.step(obs, self.psi.memory.blank(len(obs[0])))[0]

    @torch.no_grad()
    def choose(
        self,
        obs: Observations,
        w: Tensor,
        candidates: Candidates = None,
        mask: Tensor | None = None,
    ) -> Choice:
        """The action for unit w [batch, d], by the named choice or by GPI over z [batch, n, d].

        Here and below, `obs` is what psi sees, which the memory gives.
        """
        assert mask is not None or not self.spec.env.action_mask
        if wrapper := self._wrapper(candidates):
            chunks = self.row_chunks(len(w), candidates=_WRAPPER_CANDIDATES)
            return _joined([wrapper.choose(*_rows(i, obs, w, mask)) for i in chunks])
        return self.gpi(obs, w, self.spec.candidates if candidates is None else candidates, mask)

    def gpi(
        self,
        obs: Observations,
        w: Tensor,
        candidates: CandidateChoice | Tensor,
        mask: Tensor | None,
    ) -> Choice:
        """From psi alone, with no plan and no route."""
        z, mask = self._candidates(w, candidates), self.support.mask(self.psi, obs, mask)
        is_trusted = isinstance(candidates, str) and candidates == "trusted"
        rule = self._trusted if is_trusted else self._gpi
        chunks = self.row_chunks(len(z), candidates=z.shape[1])
        return _joined([rule(*_rows(i, obs, z, w, mask)) for i in chunks])

    def under_gamma(self, choice: Choice) -> Choice:
        """A sum under a lower discount must not pass for a forecast under `gamma`."""
        if self.spec.discount == self.spec.gamma:
            return choice
        return choice._replace(psi=choice.psi * torch.nan, value=choice.value * torch.nan)

    @torch.no_grad()
    def trust(self, w: Tensor) -> Tensor:
        """How far psi(., ., z) can be believed at z = w, from 0 to 1. w: [batch, d] -> [batch]"""
        if self.spec.region is None:
            raise InputError(
                "candidates: this agent's checkpoint does not say which z it was trained on, so "
                "trusted is only for sfdist evaluate, which reads that from the run's settings"
            )
        centres = self.features.directions(self.centres) if len(self.centres) else self.centres
        return trust(w, self.spec.region, centres)

    def row_chunks(self, rows: int, candidates: int = 1) -> list[slice]:
        """With many actions and features, psi for a whole batch at once would fill the memory."""
        if torch.compiler.is_exporting():  # the number of rows is left open
            return [slice(None)]
        outputs = (1 + self.spec.env.actions.size) * self.features.dim
        size = max(_MOST_FLOATS // (candidates * max(outputs, *self.spec.network.hidden)), 1)
        return [slice(start, start + size) for start in range(0, rows, size)]

    @torch.no_grad()
    def successor_features(self, obs: Observations, z: Tensor) -> Tensor:
        """z: [batch, d] -> [batch, actions, d]"""
        return self._bounded_psi(obs, z[:, None])[:, 0]

    def psi_of_action(self, obs: Observations, z: Tensor, action: Tensor) -> Tensor:
        """-> [batch, d]"""
        return self.psi.bounded(of_action(self.successor_features(obs, z), action))

    def require_playable(self, tasks: np.ndarray | None) -> None:
        """Refuses weights [..., d] that it cannot play. None is a task yet to be inferred."""

    def inputs_of(self, encoder: Encoder, batch: Batch) -> Observations:
        """What an encoder is to take its moments from. Only psi's never sees an episode's end."""
        if encoder.layout.dtype != self.spec.env.observations.dtype:  # a stack
            return self.psi.memory.before(batch)
        if encoder in self.psi.modules():
            return batch.obs
        return [torch.cat(pair) for pair in zip(batch.obs, batch.next_obs, strict=True)]

    def weights(self) -> Weights:
        return as_arrays(self.state_dict())

    def load_weights(self, weights: Weights) -> None:
        self.load_state_dict(as_tensors(weights))

    def inherited(self, source: Self) -> Weights:
        """The weights of an agent with the same networks, which may have had other tasks."""
        return source.weights()

    def take_features(self, features: Weights) -> None:
        """Take the features of another run, but for what belongs to its MDP."""
        if isinstance(self.features, LearnedPhi) and features:
            is_refitted = self.features.is_refitted
            shared = {k: torch.tensor(v) for k, v in features.items() if not is_refitted(k)}
            own = {k: v for k, v in self.features.state_dict().items() if is_refitted(k)}
            upgrade.weights(state := shared | own, "", self.features)
            try:
                self.features.load_state_dict(state)
            except RuntimeError as error:
                raise InputError(f"features.source: its weights do not fit: {error}") from None
            for each in self.psi.modules():
                if isinstance(each, AbstractionFirst) and self.state_features:
                    each.states.load_state_dict(self.state_features.state_dict())

    @property
    def _psi_dim(self) -> int:
        return self.features.dim

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *args: Any) -> None:
        upgrade.weights(state, prefix, self)  # here, as RLlib loads its own checkpoints
        super()._load_from_state_dict(state, prefix, *args)
        self._wrappers.clear()

    def _wrapper(self, candidates: Candidates) -> OwnPolicy | Router | None:
        """What acts around psi for this choice, if anything does."""
        named = self.spec.candidates if candidates is None else candidates
        if not isinstance(named, str) or named not in ("trusted", "routes"):
            return None
        if not self.spec.landmarks:
            if named == "routes":
                raise InputError(NO_ROUTES)
            return None
        build = build_planner if named == "trusted" and self.spec.plans else build_router
        if build not in self._wrappers:
            self._wrappers[build] = build(self)
        return self._wrappers[build]

    def _choose_in_episode(
        self,
        obs: Observations,
        w: Tensor,
        carry: Carry,
        candidates: Candidates,
        mask: Tensor | None,
    ) -> tuple[Choice, Carry]:
        return self.choose(obs, w, candidates, mask), carry

    def _bounded_psi(self, obs: Observations, z: Tensor) -> Tensor:
        return self.policy.bounded(self.psi(obs, z), self.psi.bounds)

    def _gpi(self, obs: Observations, z: Tensor, w: Tensor, mask: Tensor | None) -> Choice:
        return self.policy.greedy(self._bounded_psi(obs, z), w, mask)

    def _trusted(self, obs: Observations, z: Tensor, w: Tensor, mask: Tensor | None) -> Choice:
        """GPI over the training candidates, averaged with the task's own psi as far as it holds.

        A maximum would take whichever of the two errs upwards, where a mean lets their errors
        cancel. The forecast is the task's own, as the candidates' policies only bound it below.

        z: [batch, 1 + candidates, d], with w first
        """
        psi = self._bounded_psi(obs, z)
        own, others, belief = psi[:, :1], psi[:, 1:], self.trust(w)[:, None]
        choice = self.policy.greedy(others.lerp(own, _OWN_SHARE * belief[..., None, None]), w, mask)
        best, action = others[torch.arange(len(w)), choice.candidate], choice.action
        forecast = of_action(best, action).lerp(of_action(own[:, 0], action), belief)
        return Choice(action, choice.candidate + 1, forecast, (forecast * w).sum(1))

    def _candidates(self, w: Tensor, candidates: CandidateChoice | Tensor) -> Tensor:
        if isinstance(candidates, Tensor):
            return candidates
        task, shared = w[:, None], self.training_candidates().expand(len(w), -1, -1)
        if candidates in ("both", "trusted"):
            return torch.cat([task, shared], dim=1)
        return task if candidates == "task" else shared


def _rows(chosen: slice, obs: Observations, *columns: Tensor | None) -> tuple[Any, ...]:
    return [leaf[chosen] for leaf in obs], *(x if x is None else x[chosen] for x in columns)


def _joined(parts: list[Choice]) -> Choice:
    return parts[0] if len(parts) == 1 else Choice(*map(torch.cat, zip(*parts, strict=True)))


def method_named(name: str) -> Any:
    """The class. It is found by its path, as the methods are built on this module."""
    return plugins.resolve(_METHODS.get(name, name), "method.kind")


def build_model(spec: ModelSpec, seed: int = 0) -> Model:
    return method_named(spec.method).model_class(spec)(spec, seed)


@contextmanager
def evaluating(network: nn.Module) -> Iterator[None]:
    """Without a user's dropout, say."""
    was_training = network.training
    network.eval()
    try:
        yield
    finally:
        network.train(was_training)
