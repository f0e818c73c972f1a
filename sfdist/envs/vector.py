"""A Gymnasium `VectorEnv` as an `EnvBatch`, with its contract checked on whole batches."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np

from sfdist.base import plugins
from sfdist.base.errors import InputError, SfdistError, user_code_failed
from sfdist.base.watchdog import clock
from sfdist.config.schema import EnvConfig
from sfdist.data.masks import checked_mask, checked_masks, find_mask
from sfdist.data.observations import MASK
from sfdist.data.transitions import EnvSpec
from sfdist.envs.adapter import LARGEST_CUMULANT
from sfdist.envs.autoreset import Autoreset, Outcome, Seen, rows_of
from sfdist.envs.batch import EnvBatch, Fence, Start, Steps

_SUSPECT_ENDINGS = 20  # in a row from the first, that jump to the next episode's start


class VectorBatch(EnvBatch):
    """Every step moves all the copies, and one whose episode has ended goes on to another."""

    seeds_each = False

    def __init__(self, spec: EnvSpec, env: Autoreset, config: EnvConfig, time_limit: int) -> None:
        super().__init__(spec, env.env.num_envs)
        self._env, self._config, self._time_limit = env, config, time_limit
        self.can_cut = env.resets_singly
        self._function: Callable[..., Any] | None = None
        if config.cumulants != "reward" and not config.cumulants.startswith("info:"):
            self._function = plugins.resolve(config.cumulants, "env.cumulants")
        self._keeps_last_obs, self._suspect_endings = False, 0

    def reset(self, starts: Sequence[Start], fence: Fence = nullcontext) -> None:
        with fence(starts[0].env):
            self._reset(seed=starts[0].seed)

    def restart(self, envs: np.ndarray, rng: np.random.Generator) -> None:
        if len(going_on := envs[self.age[envs] > 0]):
            self._reset(going_on)

    def step(self, actions: np.ndarray, envs: np.ndarray, fence: Fence = nullcontext) -> Steps:
        given, before = self.spec.actions.to_env(actions), self.obs.copy()
        with fence(envs[0]):
            with self._calling("step"):
                outcome = self._env.step(given.copy())
                envs, cumulants = self._arrive(outcome, before, given)
                next_obs = self.obs[envs]
                for seen in outcome.starts:
                    self._start(seen, before)
            terminated, truncated = outcome.terminated[envs], outcome.truncated[envs]
            is_due, is_cut_short = self._end_episodes(envs, terminated | truncated)
        ends = terminated, truncated | is_due, is_cut_short
        return Steps(envs, before[envs], cumulants, next_obs, *ends)

    def close(self) -> None:
        self._env.env.close()

    def _arrive(
        self, outcome: Outcome, before: np.ndarray, actions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The copies that made a transition, and their cumulants."""
        has_moved = np.zeros(len(self), bool)
        cumulants = np.zeros((len(self), self.spec.num_cumulants))
        for seen in (each for each in outcome.arrivals if len(each.envs)):
            has_moved[seen.envs] = True
            self.obs[seen.envs] = self._records(seen, outcome.terminated[seen.envs])
            paid = self._cumulants(seen, outcome.reward, before, actions)
            cumulants[seen.envs] = self._checked(paid, len(seen.envs))
        return np.flatnonzero(has_moved), cumulants[has_moved]

    def _start(self, seen: Seen, before: np.ndarray) -> None:
        last, first = self.obs[seen.envs], self._records(seen)
        self.obs[seen.envs] = first
        if not self._keeps_last_obs:
            self._check_last_obs(before[seen.envs], last, first)

    def _check_last_obs(self, before: np.ndarray, last: np.ndarray, first: np.ndarray) -> None:
        """One ending that differs from the next start shows that the two are kept apart."""
        fields = self.spec.observations.fields
        self._keeps_last_obs = bool((last[fields] != first[fields]).any())
        self._suspect_endings += (last[fields] != before[fields]).sum()
        if self._suspect_endings >= _SUSPECT_ENDINGS and not self._keeps_last_obs:
            raise InputError(
                "every episode's final_obs is the next one's first observation, as if the reset "
                "wrote over it. Give a copy of each observation, or use another autoreset mode"
            )

    def _end_episodes(
        self, envs: np.ndarray, has_ended: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | bool]:
        """Resets those that do not reset themselves.

        Returns which have reached the time limit, and which had to be cut along with those.
        """
        self.age[envs] = np.where(has_ended, 0, self.age[envs] + 1)
        is_due = self.age[envs] >= self._time_limit
        if is_due.any() and not self._env.resets_singly:
            self._reset()
            return is_due, ~(has_ended | is_due)
        if len(waiting := envs[is_due | (has_ended & (not self._env.is_automatic))]):
            self._reset(waiting)
        return is_due, False

    def _reset(self, envs: np.ndarray | None = None, seed: int | None = None) -> None:
        with self._calling("reset"):
            seen, layout = self._env.reset(envs, seed), self.spec.observations
            self.obs[seen.envs], self.age[seen.envs] = self._records(seen), 0
            shown = layout.records(self._env.shown, len(self))
            if (shown[layout.fields] != self.obs[layout.fields]).any():
                raise InputError(
                    "reset(options={'reset_mask': ...}) changed the observations of copies that "
                    "the mask leaves out, so it may have reset them too"
                )

    def _records(self, seen: Seen, terminated: np.ndarray | None = None) -> np.ndarray:
        layout, count = self.spec.observations, len(seen.envs)
        records = layout.records(seen.obs, count)
        if not layout.all_finite(records):
            raise InputError("it gave a NaN or infinite observation")
        live = np.arange(count) if terminated is None else np.flatnonzero(~terminated)
        if (source := self._config.action_mask) and len(live):
            try:
                given = find_mask(source, *rows_of((seen.obs, seen.info), live, count))
                records[MASK][live] = self._masks(given, len(live))
            except InputError as error:
                raise InputError(f"the mask at env.action_mask={source} {error}") from None
        return records

    def _masks(self, given: Any, count: int) -> Any:
        if isinstance(given, np.ndarray) and given.dtype == object:
            return [checked_mask(self.spec.actions, each) for each in given]
        return checked_masks(self.spec.actions, given, count)

    def _cumulants(self, seen: Seen, reward: Any, before: np.ndarray, actions: np.ndarray) -> Any:
        envs, source = seen.envs, self._config.cumulants
        reward = rows_of(reward, envs, len(self))
        if source == "reward":
            return reward
        if self._function is None:
            if (key := source.removeprefix("info:")) not in seen.info:
                raise InputError(
                    f"the info of some copies' steps has no key {key!r}, which env.cumulants "
                    "names. Where a step resets a copy, it must be in info['final_info']"
                )
            return seen.info[key]
        unpack = self.spec.observations.unpack
        steps = zip(unpack(before[envs]), actions[envs], unpack(self.obs[envs]), strict=True)
        return [
            self._function(*step, *rows_of((reward, seen.info), row, len(envs)))
            for row, step in enumerate(steps)
        ]

    def _checked(self, given: Any, count: int) -> np.ndarray:
        source, dim = f"env.cumulants={self._config.cumulants}", self.spec.num_cumulants
        try:
            given = np.stack(given, axis=1) if isinstance(given, tuple) else np.asarray(given)
            cumulants = np.array(given.tolist() if given.dtype == object else given, np.float64)
        except (TypeError, ValueError):
            raise InputError(f"{source} gave {given!s:.200}, which are not numbers") from None
        if cumulants.shape not in [(count, dim), *[(count,)] * (dim == 1)]:
            raise InputError(f"{source} gave the shape {cumulants.shape}, not {(count, dim)}")
        if not (np.abs(cumulants) < LARGEST_CUMULANT).all():
            raise InputError(f"{source} gave a NaN, infinite or too large a reward")
        return cumulants.reshape(count, dim)

    @contextmanager
    def _calling(self, method: str) -> Iterator[None]:
        where = f"{self._config.id}, in a {method} of a batch of {len(self)}"
        clock.begin(str(self._config.id), method)
        try:
            yield
        except InputError as error:
            raise SfdistError(f"{where}: {' '.join(str(error).split())}") from None
        except Exception as error:
            raise user_code_failed(f"{where},", error) from None
        finally:
            clock.end()
