"""Steps as an environment or a file gives them, in numpy. A learner sees only a `Batch`."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from sfdist.data.actions import Actions, BoxActions, actions_from_json
from sfdist.data.observations import ObservationLayout
from sfdist.data.spaces import space_from_json, space_to_json
from sfdist.data.tally import Tally

Weights = dict[str, np.ndarray]


@dataclass(frozen=True)
class EnvSpec:
    """All that an agent needs to know of its environment."""

    observations: ObservationLayout
    actions: Actions
    num_cumulants: int
    action_mask: str | None = None  # as `env.action_mask`

    @property
    def is_continuous(self) -> bool:
        return isinstance(self.actions, BoxActions)

    def to_json(self) -> dict[str, Any]:
        return {
            "observation_space": space_to_json(self.observations.space),
            **self.actions.to_json(),
            "num_cumulants": self.num_cumulants,
            "action_mask": self.action_mask,
            "encoder": {"frames": self.observations.frames, "encoding": self.observations.encoding},
        }

    def difference_from(self, other: "EnvSpec", rewards_too: bool) -> str | None:
        """The first aspect in which the two differ, with both values."""
        theirs = other.to_json()
        if type(self.actions) is not type(other.actions):
            return f"action_space: {self.actions.space!s:.200}, not {other.actions.space!s:.200}"
        free = ("encoder", *([] if rewards_too else ["num_cumulants"]))
        for aspect, mine in self.to_json().items():
            if mine != theirs[aspect] and aspect not in free:
                if aspect == "observation_space":
                    mine, theirs[aspect] = self.observations.space, other.observations.space
                return f"{aspect}: {mine!s:.200}, not {theirs[aspect]!s:.200}"
        return None

    def encoded_as(self, saved: "EnvSpec") -> Self:
        """For a saved agent's weights, which keep the encoder that they were made for."""
        return replace(self, observations=saved.observations)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        actions, mask = actions_from_json(data), data.get("action_mask")
        space, mask_size = space_from_json(data["observation_space"]), actions.size if mask else 0
        layout = ObservationLayout(space, mask_size=mask_size, **data["encoder"])
        return cls(layout, actions, data["num_cumulants"], mask)


@dataclass(frozen=True)
class Transitions:
    """What happened in a number of steps, one a row."""

    obs: np.ndarray  # [rows] records
    action: np.ndarray  # [rows] or [rows, entries], as `Actions` holds them
    cumulants: np.ndarray  # [rows, cumulants]
    next_obs: np.ndarray  # [rows] records; where an episode ends, its last observation
    terminated: np.ndarray  # [rows]
    truncated: np.ndarray  # [rows]
    task: np.ndarray  # [rows, cumulants], the task that was played

    @classmethod
    def empty(cls, spec: EnvSpec, rows: int) -> Self:
        return cls(
            obs=np.zeros(rows, spec.observations.dtype),
            action=spec.actions.zeros(rows),
            cumulants=np.zeros((rows, spec.num_cumulants), np.float32),
            next_obs=np.zeros(rows, spec.observations.dtype),
            terminated=np.zeros(rows, bool),
            truncated=np.zeros(rows, bool),
            task=np.zeros((rows, spec.num_cumulants), np.float32),
        )

    @classmethod
    def of_steps(
        cls, obs: np.ndarray, action: np.ndarray, next_obs: np.ndarray, cumulants: np.ndarray
    ) -> Self:
        """Steps that are only to be labelled, so their endings and tasks do not matter."""
        never = np.zeros(len(action), bool)
        return cls(obs, action, cumulants, next_obs, never, never, np.zeros_like(cumulants))

    @staticmethod
    def concatenate(parts: "list[Transitions]") -> "Transitions":
        names = vars(parts[0])
        return Transitions(**{n: np.concatenate([getattr(p, n) for p in parts]) for n in names})

    def __len__(self) -> int:
        return len(self.action)

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        return type(self)(**{name: column[rows] for name, column in vars(self).items()})


@dataclass(frozen=True)
class Rollout:
    """Fresh steps from one collector: each environment's rows together and in order."""

    transitions: Transitions
    env_id: np.ndarray  # [rows], unique across the run's collectors
    is_first: np.ndarray  # [rows], whether the row follows a reset


@dataclass(frozen=True)
class RolloutReport:
    steps: int
    weights_version: int
    episodes: int  # that ended; the sums are over these
    return_sum: float | None  # None if no task was played
    length_sum: int
    tally: Tally | None = None  # None if no task was played
