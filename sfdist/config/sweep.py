"""A sweep's file. docs/sweeps.md says what each key does."""

import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from sfdist.base.errors import InputError, SfdistWarning
from sfdist.config.distributions import Parameter
from sfdist.config.files import plain, read_yaml
from sfdist.config.loading import dotted, merge, parse_overrides, validate
from sfdist.config.schema import Config, ModelFeaturesConfig, RunConfig
from sfdist.config.values import AnyPath, Count, Natural, Real, Section, Text

SCHEMAS: dict[str, type[RunConfig]] = {"train": Config, "model-features": ModelFeaturesConfig}
_TABLES = ("overrides", "parameters", "variants")  # their keys are those of the trials


class Metric(Section):
    name: str | None = None
    goal: Literal["maximize", "minimize"] | None = None


class EarlyTerminate(Section):
    type: Literal["none", "asha"] = "none"
    min_steps: Count | None = None
    eta: Annotated[Real, Field(ge=1.5)] = 3.0


class Sweep(Section):
    run_dir: AnyPath | None = None
    command: Literal["train", "model-features"] = "train"
    base: Text | None = None
    method: Literal["grid", "random"] = "grid"
    num_samples: Count | None = None
    seeds: Annotated[list[Natural], Field(min_length=1)] | None = None
    max_concurrent_trials: Count | None = None
    metric: Metric = Metric()
    early_terminate: EarlyTerminate = EarlyTerminate()
    overrides: dict[str, Any] = Field(default_factory=dict)
    parameters: dict[str, Parameter] = Field(default_factory=dict)
    variants: dict[str, dict[str, Any]] = Field(default_factory=dict)


def load_sweep(path: Path, settings: Sequence[str]) -> Sweep:
    """A setting whose key is not the sweep's own goes to every trial."""
    if not (content := _table(read_yaml(path), str(path))):
        warnings.warn(f"{path} is empty, so it varies nothing.", SfdistWarning, stacklevel=2)
    overrides, parameters, variants = (_table(content.pop(key, None), key) for key in _TABLES)
    overrides, parameters = _flat(overrides, "overrides"), _once(_nested(parameters), "parameters")
    if "run_dir" in overrides:
        content["run_dir"] = content.get("run_dir") or overrides["run_dir"]
        del overrides["run_dir"]
    own, for_trials = _sort([setting.removeprefix("--") for setting in settings])
    changes = parse_overrides(Sweep, own)
    for key in [key for key in changes if key.startswith(("parameters", "variants"))]:
        _change_parameter(parameters, key, changes.pop(key))
    _require_no_trial_keys(content)
    sweep = merge(Sweep, _flat(content, str(path)), changes)
    sweep.parameters = {key: _parameter(key, given) for key, given in parameters.items()}
    sweep.variants = {
        name: _flat(_table(keys, f"variants.{name}"), f"variants.{name}")
        for name, keys in variants.items()
    }
    typed = parse_overrides(SCHEMAS[sweep.command], for_trials)
    sweep.overrides = overrides | typed
    if sweep.base and "base" not in changes and (beside := path.parent / sweep.base).is_file():
        sweep.base = sweep.base if beside.samefile(path) else str(beside)
    _require_one_source_for_each_key(sweep, typed)
    _require_keys_that_suit(sweep)
    return sweep


def _sort(settings: list[str]) -> tuple[list[str], list[str]]:
    own: list[str] = []
    for_trials: list[str] = []
    for setting in (setting.removeprefix("overrides.") for setting in settings):
        (own if _is_own(setting.partition("=")[0]) else for_trials).append(setting)
    return own, for_trials


def _is_own(key: str) -> bool:
    """`method` is the way to search, and `method.kind` a trial's."""
    return key.partition(".")[0] in Sweep.model_fields and not key.startswith("method.")


def _change_parameter(parameters: dict[str, Any], key: str, value: Any) -> None:
    name, _, field = key.removeprefix("parameters.").rpartition(".")
    if not key.startswith("parameters.") or field not in Parameter.model_fields:
        raise InputError(f"{key}: set it in the file, or as in parameters.seed.values=[0,1]")
    is_whole = field in ("value", "values")
    parameters[name] = ({} if is_whole else parameters.get(name, {})) | {field: value}


def _table(given: Any, where: str) -> dict[str, Any]:
    if not isinstance(given, dict | None):
        raise InputError(f"{where}: must hold `key: value` lines, not {given!r:.80}")
    return _once(((str(key), value) for key, value in (given or {}).items()), where)


def _flat(settings: dict[str, Any], where: str) -> dict[str, Any]:
    return _once(dotted(settings), where)


def _once(pairs: Iterator[tuple[str, Any]], where: str) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise InputError(f"{where}: {key} is given twice")
        found[key] = value
    return found


def _nested(parameters: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """W&B nests a section's parameters under another `parameters`."""
    for name, given in parameters.items():
        key = prefix + name
        if not isinstance(given, dict):
            raise InputError(
                f"parameters.{key}: write {{values: [...]}}, {{value: ...}} or a distribution, "
                f"not {given!r:.80}"
            )
        if set(given) == {"parameters"}:
            yield from _nested(_table(given["parameters"], f"parameters.{key}"), f"{key}.")
        else:
            yield key, given


def _parameter(key: str, given: dict[str, Any]) -> Parameter:
    try:
        # A value may be text or a number, which only the key that takes it can tell.
        fields = {str(k): v if k in ("value", "values") else plain(v) for k, v in given.items()}
        return validate(Parameter, fields)
    except InputError as error:
        raise InputError(f"parameters.{key}: {error}") from None


def _require_no_trial_keys(content: dict[str, Any]) -> None:
    of_trials = {name for schema in SCHEMAS.values() for name in schema.model_fields}
    for key, value in content.items():
        name = f"{key}." if key == "method" and isinstance(value, dict) else key
        if key.partition(".")[0] in of_trials and not _is_own(name):
            raise InputError(f"{key}: is a trial's key, so it goes under overrides or parameters")


def _require_one_source_for_each_key(sweep: Sweep, typed: dict[str, Any]) -> None:
    """Otherwise one would silently win, and a label could name a value that never ran."""
    sources = {
        "parameters": set(sweep.parameters),
        "variants": {key for keys in sweep.variants.values() for key in keys},
        "seeds": {"seed"} if sweep.seeds else set(),
        "the command line": set(typed),
    }
    seen: dict[str, str] = {}
    for source, keys in sources.items():
        for key in sorted(keys):
            for other, earlier in seen.items():
                if f"{key}.".startswith(f"{other}.") or f"{other}.".startswith(f"{key}."):
                    raise InputError(f"{key}: is set by both {earlier} and {source}; keep one")
        seen |= dict.fromkeys(keys, source)
    if "run_dir" in seen:
        raise InputError(
            f"run_dir: the sweep names each trial's folder, so {seen['run_dir']} cannot"
        )


def _require_keys_that_suit(sweep: Sweep) -> None:
    if (sweep.method == "random") != (sweep.num_samples is not None):
        raise InputError("num_samples: method: random needs it, and a grid takes none")
    stopping = sweep.early_terminate
    if stopping.model_fields_set and "type" not in stopping.model_fields_set:
        raise InputError("early_terminate.type: write asha to stop trials early, or else none")
    if stopping.type == "asha" and sweep.command != "train" and not stopping.min_steps:
        raise InputError(
            "early_terminate.min_steps: model-features needs it, as a count of updates"
        )
    if sweep.metric.name and not sweep.metric.goal:
        raise InputError(f"metric.goal: say whether to maximize or minimize {sweep.metric.name}")
    if sweep.metric.goal and not sweep.metric.name:
        raise InputError("metric.name: metric.goal needs it")
    for name in sweep.variants:
        if not (name.strip() and name.isprintable()):
            raise InputError(f"variants: {name!r} cannot be a name; use printable text")
