"""`sfdist model-features`."""

import hashlib
import math
import time
from collections.abc import Callable
from itertools import product, starmap
from pathlib import Path
from typing import Any

import numpy as np

from sfdist import tabular
from sfdist.base.errors import InputError
from sfdist.base.paths import Location
from sfdist.config.changes import continuing, require_same_run
from sfdist.config.schema import ModelFeaturesConfig
from sfdist.reports import model_features as plots
from sfdist.reports.page import write_report
from sfdist.reports.study import Study
from sfdist.storage import run_folder
from sfdist.storage.stores import store_at
from sfdist.tabular import FiniteMDP, ModelFeatures
from sfdist.tabular.model_features.model import require_suitable
from sfdist.tabular.model_features.transfer import CHANGES, TransferStudy, reference_policies
from sfdist.tracking.console import LossDisplay, heartbeat, say
from sfdist.tracking.results import show_model_features
from sfdist.tracking.tracker import Tracker, record_start

Watch = Callable[[int, float], None]  # hears the updates and the loss, and may raise Halt

_NOTABLE_REWARD_GAP = 1e-3


class History:
    """Measures and logs each model that the learner shows it."""

    def __init__(self, mdp: FiniteMDP, tracker: Tracker, watch: Watch | None) -> None:
        self._mdp, self._tracker, self._watch = mdp, tracker, watch
        self._policies = reference_policies(mdp)
        self._started = time.perf_counter()
        self.rows: list[dict[str, float]] = []

    def record(self, updates: int, model: ModelFeatures) -> None:
        if not self.rows:
            self.first_phi = model.phi
        errors = model.errors(self._mdp)
        row: dict[str, Any] = {
            "env_steps": 0,  # the MDP is given, not sampled
            "wall_s": time.perf_counter() - self._started,
            "updates": updates,
            "loss": model.loss(self._mdp),
            "reward_error": errors.reward,
            "successor_error": errors.successor,
            "transition_norm": model.transition_norm,
            "bound": model.bound(self._mdp),
        }
        for name, policy in self._policies.items():
            if fit := model.assess(self._mdp, policy):
                row |= {f"value_error/{name}": fit.value_error, f"policy_bound/{name}": fit.bound}
        self.rows.append({k: v for k, v in row.items() if v is not None and math.isfinite(v)})
        self._tracker.log(self.rows[-1])
        if self._watch:
            self._watch(updates, row["loss"])

    def summary(self) -> dict[str, Any]:
        last = self.rows[-1]
        return {name: value for name, value in last.items() if "/" not in name} | {
            "bound": last.get("bound"),
            "value_errors": {name: last.get(f"value_error/{name}") for name in self._policies},
            "policy_bounds": {name: last.get(f"policy_bound/{name}") for name in self._policies},
        }


def run(config: ModelFeaturesConfig) -> None:
    config.run_dir = run_dir = run_folder.choose(
        config.run_dir, f"model-features-{Path(config.mdp).stem}"
    )
    with run_folder.hold(run_dir):
        summary = learn_in(run_dir, config)
    show_model_features(summary)
    say(f"Run folder: {run_dir}")


def learn_in(
    run_dir: Location, config: ModelFeaturesConfig, watch: Watch | None = None
) -> dict[str, Any]:
    """The caller holds the folder. A sweep gives its `watch`, and its trial starts no Ray task."""
    config = match_earlier_run(config, run_dir)
    if summary := run_folder.read_summary(run_dir):
        say("This run is already finished, so nothing was changed.")
        return summary
    with heartbeat():
        summary = _learn(config, run_dir, watch)
    write_report(Study.of_folder(run_dir))
    return summary


def match_earlier_run(config: ModelFeaturesConfig, run_dir: Location) -> ModelFeaturesConfig:
    if earlier := run_folder.earlier_config(run_dir, ModelFeaturesConfig):
        require_same_run(config := continuing(config, earlier), earlier)
        learned_from = (run_folder.read_summary(run_dir) or {}).get("mdp_sha256")
        if learned_from and _digest(config.mdp) not in (learned_from, None):
            raise InputError(f"mdp: {config.mdp} has changed since the run; choose another run_dir")
    return config


def _digest(mdp: str) -> str | None:
    path = Path(mdp).expanduser()
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None


def checked_mdp(config: ModelFeaturesConfig) -> FiniteMDP:
    mdp = tabular.load_mdp(config.mdp, config.gamma, config.seed, config.mdp_kwargs)
    require_suitable(mdp)
    return mdp


def _learn(config: ModelFeaturesConfig, run_dir: Location, watch: Watch | None) -> dict[str, Any]:
    """It takes minutes at most, so one that was cut short begins again."""
    mdp = checked_mdp(config)
    say(f"Learning {config.mdp}: {mdp.num_states} states, {mdp.num_actions} actions")
    record_start(run_dir, env_steps=0)
    run_folder.write_config(run_dir, config)
    run_folder.delete_rows(run_dir / "metrics.jsonl")
    with Tracker(config, run_dir, LossDisplay(), step="updates") as tracker:
        history = History(mdp, tracker, watch)
        model = tabular.learn_model_features(
            mdp, config.dim, config.schedule, config.seed, config.tolerance, history.record
        )
        model.save(run_dir)
        # The truth is worked out only now: it checks the learner and never helps it.
        exact, partition = tabular.bisimulation(mdp, config.tolerance), tabular.partition_of(model)
        trials = _transfer(config, model, exact, may_use_ray=watch is None)
        summary = history.summary() | {
            "dim": model.phi.shape[1],
            "blocks": int(partition.max()) + 1,
            "exact_blocks": int(exact.max()) + 1,
            "partition_is_exact": bool((partition == exact).all()),
            "notes": _notes(config, mdp, model.phi.shape[1], exact),
            "partition": partition.tolist(),
            "exact_partition": exact.tolist(),
            "transfer": trials,
            "mdp_sha256": _digest(config.mdp),
        }
        figures = {
            "features": plots.features(history.first_phi, model.phi, exact),
            "value_errors": plots.value_errors(history.rows),
        }
        if trials:
            figures["transfer"] = plots.transfer(trials)
        with (store_at(run_dir) / "figures").staging() as folder:
            for name, figure in figures.items():
                figure.savefig(path := folder / f"{name}.png")
                if tracker.wandb:
                    tracker.wandb.log_image(path)
        if trials and tracker.wandb:
            tracker.wandb.log_table("transfer_trials", trials)
    run_folder.write_json(run_dir / run_folder.SUMMARY, summary)
    return summary


def _transfer(
    config: ModelFeaturesConfig, model: ModelFeatures, exact: np.ndarray, may_use_ray: bool
) -> list[dict[str, Any]]:
    if not config.transfer.count or not exact.any():
        return []
    say(f"Refitting the frozen features to {len(CHANGES) * config.transfer.count} random MDPs.")
    actions, method = len(model.rewards), config.transfer.method
    study = TransferStudy(model.phi, exact, actions, config.gamma, method, config.seed)
    arguments = list(product(CHANGES, range(config.transfer.count)))
    if not may_use_ray:
        return list(starmap(study.trial, arguments))
    from sfdist.distributed.cluster import run_all  # Ray is slow to import

    return run_all(study.trial, arguments)


def _notes(
    config: ModelFeaturesConfig, mdp: FiniteMDP, learned: int, exact: np.ndarray
) -> list[str]:
    notes, dim, blocks = [], config.dim or learned, int(exact.max()) + 1
    count = f"the MDP has {blocks} block(s) at tolerance={config.tolerance:g}"
    if not mdp.features.any():
        notes.append("The MDP has no reward, so all states are equivalent: it has no partition.")
    elif dim < blocks:
        notes.append(f"dim={dim} is too small: {count}, so the clusters only approximate them.")
    elif dim > blocks:
        notes.append(f"dim={dim} is too large: {count}, so dim={blocks} is enough.")
    if 1 < blocks == mdp.num_states:
        notes.append("No two states are equivalent. If the MDP is an estimate, raise tolerance.")
    rewards = mdp.rewards()
    gap = max(np.ptp(rewards[:, exact == block], axis=1).max() for block in range(blocks))
    if gap > _NOTABLE_REWARD_GAP:
        notes.append(
            f"Rewards that differ by {gap:.3g} count as equal, since tolerance is a share of the "
            f"largest, {np.abs(rewards).max():.3g}. Lower tolerance to tell them apart."
        )
    if blocks == 1 and config.transfer.count:
        notes.append("Transfer was skipped, since it needs two blocks or more.")
    return notes
