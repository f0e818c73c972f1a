"""From a sweep's file to its trials. A trial's folder depends on its own values alone."""

import hashlib
import json
import math
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from sfdist.base.errors import InputError
from sfdist.base.paths import Location
from sfdist.config.changes import changed, continuing
from sfdist.config.inheritance import inheriting
from sfdist.config.loading import merge, read_settings
from sfdist.config.schema import Config, RunConfig
from sfdist.config.sweep import SCHEMAS, Sweep
from sfdist.storage import run_folder

MOST_TRIALS = 10_000
_DRAWS_PER_SAMPLE = 50  # after so many repeats, the space counts as used up
_LONGEST_FOLDER, _LONGEST_JOB_TYPE = 120, 64


@dataclass(frozen=True)
class Trial:
    folder: Location
    setting: str  # names what it shares with its other seeds
    config: RunConfig

    @property
    def total_steps(self) -> int:
        return self.config.length if isinstance(self.config, Config) else 0


def expand(sweep: Sweep, name: str) -> tuple[Location, list[Trial]]:
    """The sweep's folder and its trials, seed by seed, so that an unfinished sweep is balanced."""
    run_dir, base = run_folder.choose(sweep.run_dir, f"sweep-{name}"), read_settings(sweep.base)
    variants = [*sweep.variants] or [""]
    seeds = [{"seed": seed} for seed in sweep.seeds or ()] or [{}]
    points = _points(sweep, times=len(variants) * len(seeds))
    trials: dict[Location, Trial] = {}
    for point, variant, seed in product(points, variants, seeds):
        trial = _trial(sweep, run_dir, base, variant, point | seed)
        if trial.folder in trials:
            raise InputError(f"parameters: give the trial {trial.folder.name} twice")
        trials[trial.folder] = trial
    return run_dir, sorted(trials.values(), key=lambda trial: trial.config.seed)


def _points(sweep: Sweep, times: int) -> list[dict[str, Any]]:
    if sweep.num_samples:
        _require_few(sweep.num_samples * times)
        return list(_distinct_draws(sweep, sweep.num_samples))
    axes = []
    for key, parameter in sweep.parameters.items():
        if (values := parameter.grid()) is None:
            raise InputError(
                f"parameters.{key}: this {parameter.kind} has too many values for a grid; "
                "list some, or set method: random"
            )
        axes.append(values)
    _require_few(math.prod(map(len, axes)) * times)
    return [dict(zip(sweep.parameters, values, strict=True)) for values in product(*axes)]


def _require_few(count: int) -> None:
    if count > MOST_TRIALS:
        raise InputError(f"parameters: give {count:,} trials, but a sweep takes {MOST_TRIALS:,}")


def _distinct_draws(sweep: Sweep, count: int) -> Iterator[dict[str, Any]]:
    """Each key has a stream of its own, so more samples or another order keep the earlier ones."""
    rngs = {key: np.random.default_rng(zlib.crc32(key.encode())) for key in sweep.parameters}
    seen: set[str] = set()
    for _ in range(count * _DRAWS_PER_SAMPLE):
        point = {key: sweep.parameters[key].draw(rng) for key, rng in rngs.items()}
        if len(seen) < count and repr(point) not in seen:
            seen.add(repr(point))
            yield point


def _trial(
    sweep: Sweep, run_dir: Location, base: dict[str, Any], variant: str, point: dict[str, Any]
) -> Trial:
    layers = sweep.overrides, sweep.variants.get(variant, {}), point
    try:
        config = merge(SCHEMAS[sweep.command], base, *layers)
    except InputError as error:
        words = [variant] * bool(variant) + [f"{key}={value}" for key, value in point.items()]
        raise in_trial(", ".join(words), error) from None
    checked = config.model_dump(mode="json")
    varied = sorted(k for k in point if k != "seed" and sweep.parameters[k].kind != "constant")
    words = [f"{key}={_text(checked, key)}" for key in varied]
    setting = ", ".join([variant, *words] if variant else words) or "default"
    name = ",".join([f"variant={variant}"] * bool(variant) + words + [f"seed={config.seed}"])
    config.run_dir = folder = run_dir / _fitted(name, r"[^\w.,=+-]+", _LONGEST_FOLDER)
    if isinstance(config, Config) and config.start_from:
        try:
            config = _with_inherited(changed(config, {"seed": config.seed}), folder)
        except InputError as error:
            raise in_trial(name, error) from None
    names = config.wandb
    names.group = names.group or run_dir.name
    names.job_type = names.job_type or _fitted(setting, r"[^\w .,=+-]+", _LONGEST_JOB_TYPE)
    return Trial(folder, setting, config)


def _with_inherited(config: Config, folder: Location) -> Config:
    """A trial that has begun has its own keys, whatever has become of its source."""
    earlier = run_folder.earlier_config(folder, Config)
    return continuing(config, earlier) if earlier else inheriting(config)


def in_trial(name: str, error: Exception) -> InputError:
    return InputError(f"{error}\n(in the trial {name})" if name else str(error))


def _text(settings: Any, key: str) -> str:
    """As checked, so that 1e-3 and "0.001" name one trial."""
    for part in re.findall(r"[^.\[\]]+", key):  # hidden.0 and hidden[0] are the same
        settings = settings[int(part) if isinstance(settings, list) else part]
    return settings if isinstance(settings, str) else json.dumps(settings, sort_keys=True)


def _fitted(name: str, unwanted: str, most_bytes: int) -> str:
    """A name that had to change ends in a digest, so that it stays its own."""
    plain = re.sub(unwanted, "_", name)
    if plain == name and len(name.encode()) <= most_bytes:
        return name
    digest = hashlib.sha256(name.encode()).hexdigest()[:8]
    return f"{plain.encode()[: most_bytes - 9].decode(errors='ignore')}-{digest}"
