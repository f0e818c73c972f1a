"""What a checkpoint was trained with. `config.yaml` can be edited, and a file replaced."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any, Self

from sfdist.agent import upgrade
from sfdist.agent.saved import AGENT_FILES, read_agent
from sfdist.base.errors import InputError
from sfdist.base.paths import Location
from sfdist.config.changes import changed, continuing, fixed_settings, require_same_run
from sfdist.config.loading import dotted, merge
from sfdist.config.schema import Config
from sfdist.data.sets.dataset import Dataset
from sfdist.data.sets.formats import digest_of, locate, reader_for
from sfdist.envs.factory import EnvFactory
from sfdist.storage import checkpoint, run_folder
from sfdist.training.comparison import Extent
from sfdist.training.fingerprint import Fingerprint

INPUTS = "inputs.json"
_STEPS, _SOURCE, _DATA = "evaluation.transitions", "features.source", "data.path"
_READING = {"data.ends": "ends", "data.terminals": "terminals"}


@dataclass(frozen=True)
class Inputs:
    digests: dict[str, str | None]  # of the files that keys name
    extent: Extent | None = None  # of the data
    fingerprint: Fingerprint | None = None  # of the environment
    changed_at: int | None = None  # the step at which that last changed, if it ever did

    @classmethod
    def of(
        cls,
        config: Config,
        earlier: "Inputs | None",
        data: Dataset | None,
        fingerprint: Fingerprint | None,
        changed_at: int | None,
    ) -> Self:
        known = (earlier.digests if earlier else {}) | ({_DATA: data.digest} if data else {})
        paths = {_STEPS: config.evaluation.transitions, _SOURCE: config.features.source}
        paths |= {_DATA: config.data.path}
        digests = {k: known.get(k) or _digest(k, path) for k, path in paths.items() if path}
        return cls(digests, Extent.of(data) if data else None, fingerprint, changed_at)

    @classmethod
    def read(cls, files: dict[str, bytes]) -> Self:
        saved = json.loads(files.get(INPUTS, "{}"))
        extent = Extent(**saved["extent"]) if saved.get("extent") else None
        seen = saved.get("fingerprint"), saved.get("changed_at")
        return cls(saved.get("sha256", {}), extent, *seen)

    @classmethod
    def latest(cls, run_dir: Location) -> Self:
        has_any = checkpoint.newest_folder(run_dir)
        return cls.read(checkpoint.load_latest(run_dir, [INPUTS]).files if has_any else {})

    def to_bytes(self, config: Config) -> bytes:
        content = {"settings": fixed_settings(config), "sha256": self.digests}
        seen = {"extent": self.extent and vars(self.extent), "fingerprint": self.fingerprint}
        return json.dumps(content | seen | {"changed_at": self.changed_at}).encode()


def match_earlier_run(config: Config, run_dir: Location) -> tuple[Config, Config | None]:
    """The config to go on with, and the folder's own if it has one. Refuses another run's."""
    if (earlier := run_folder.earlier_config(run_dir, Config)) is None:
        return config, None
    files = {}
    if checkpoint.newest_folder(run_dir):
        files = checkpoint.load_latest(run_dir, (INPUTS, AGENT_FILES[0])).files
    settings = dict(dotted(earlier.model_dump(mode="json"))) | _recorded(files)
    earlier, digests = merge(Config, settings), Inputs.read(files).digests
    names_source, config = config.is_given(_SOURCE), continuing(config, earlier)

    # The first start wrote down what it took from the registry and from `features.source`.
    moved, adopted = dict[str, Any](), dict[str, Any]()
    if config.env.max_episode_steps is None and config.env.id and config.env.id == earlier.env.id:
        adopted["env.max_episode_steps"] = EnvFactory(config.env).time_limit
    if (steps := config.evaluation.transitions) and earlier.evaluation.transitions:
        _require_same(_STEPS, steps, earlier.evaluation.transitions, digests)
        moved[_STEPS] = steps  # a new cluster unpacks the working folder elsewhere
    if config.data.path and earlier.data.path:
        moved[_DATA] = locate(config.data.path)
        _require_same(_DATA, moved[_DATA], earlier.data.path, digests)
    for key in _READING.keys() - _recorded(files).keys():  # an older run's data may now need one
        moved[key] = getattr(config.data, _READING[key])
    held = json.loads(files.get(AGENT_FILES[0], "{}")).get("settings", {})  # the defaults too
    adopted["method.kwargs"] = {
        name: value
        for name, value in config.method.kwargs.items()
        if name in earlier.method.kwargs or name not in held or held[name] != value
    }
    features, before = config.features, earlier.features
    if features.source and before.source:
        if names_source:
            _require_same(_SOURCE, features.source, before.source, digests)
        adopted |= {
            _SOURCE: before.source,
            "features.kind": features.kind if features.is_learned else before.kind,
            "features.dim": features.dim or before.dim,
            "features.kwargs": before.kwargs | features.kwargs,
        }
    config, earlier = changed(config, moved | adopted), changed(earlier, moved)
    require_same_run(config, earlier)
    return config, earlier


def _recorded(files: dict[str, bytes]) -> dict[str, Any]:
    if not files:
        return {}
    recorded = json.loads(files.get(INPUTS, "{}")).get("settings")
    return upgrade.fixed_settings(json.loads(files.get(AGENT_FILES[0], "{}")), recorded)


def _require_same(
    key: str, path: Location, before: Location, digests: dict[str, str | None]
) -> None:
    """By content. Where either is gone, and so cannot mislead, by name."""
    path = path.expanduser().resolve()
    now, then = _digest(key, path), digests.get(key) or _digest(key, before)
    if not (now == then if now and then else path.name == before.name):
        raise InputError(
            f"{key}: {path} differs from the {before} that the run began with. "
            "Restore it or choose another run_dir" + ", or leave the key out" * (key == _SOURCE)
        )


def _digest(key: str, path: Location) -> str | None:
    try:
        if key == _SOURCE:
            weights = sorted(read_agent(path.expanduser())[1].weights.items())
            return hashlib.sha256(b"".join(array.tobytes() for _, array in weights)).hexdigest()
        if key == _DATA:
            return digest_of(reader_for(path))
        return hashlib.sha256(path.read_bytes()).hexdigest()
    except (InputError, OSError):
        return None
