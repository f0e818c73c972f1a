"""Checkpoints that are complete or absent. docs/run-folder.md gives the format."""

import hashlib
import json
import os
import re
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from sfdist.base.errors import InputError, SfdistWarning
from sfdist.base.paths import Location
from sfdist.storage.store import MANIFEST, NUMBERED, Store
from sfdist.storage.stores import store_at

FORMAT_VERSION = 6
_RECENT, _KEPT_FOR_GOOD, _BEST, _SHARED = "checkpoints", "agents", "best", "replay"
_RECENT_COUNT = 3
_SEGMENT = r"[0-9a-f]{64}\.npz"
# For a folder whose manifest is damaged or was never written.
_USUAL_FILE = (
    r"(manifest|agent|progress|inputs|hyperparameters|validation)\.json"
    r"|(agent|model_features)\.safetensors|(learner|collector|replay-\d+)\.npz"
)
_HALF_WRITTEN = rf"\.({_SEGMENT}|{_USUAL_FILE})\.[0-9a-f]{{8}}"  # a kill cut its `put` short

Digests = dict[str, str]


@dataclass(frozen=True)
class Folder:
    """A checkpoint's own files, and those of the run that it shares, named `replay/...`."""

    own: Store
    shared: Store

    def __str__(self) -> str:
        return str(self.own)

    @property
    def name(self) -> str:
        return self.own.name

    def read(self, name: str) -> bytes:
        return self.shared.read(_file(name)) if _is_shared(name) else self.own.read(name)


@dataclass(frozen=True)
class Checkpoint:
    folder: Folder
    format_version: int
    env_steps: int
    files: dict[str, bytes]  # those that were asked for and are there


@dataclass(frozen=True)
class Draft:
    """A folder that any number of processes fill. Their digests meet in one copy."""

    folder: Folder
    digests: Digests = field(default_factory=dict)

    def write(self, name: str, content: bytes) -> Digests:
        self.folder.own.put(name, content)
        self.digests[name] = _digest(content)
        return self.digests

    def write_shared(self, content: bytes) -> str:
        """Returns its name. That is its digest, so a late writer can spoil nothing."""
        self.folder.shared.put(name := f"{_digest(content)}.npz", content)
        return f"{_SHARED}/{name}"

    def has_shared(self, names: Collection[str]) -> bool:
        return not names or set(map(_file, names)) <= set(self.folder.shared.list())

    def keep_shared(self, names: Iterable[str]) -> None:
        self.digests.update({name: _file(name).removesuffix(".npz") for name in names})


class _DamageError(Exception):
    pass


@contextmanager
def saving(run_dir: Location, env_steps: int, keep_as: int | None = None) -> Iterator[Draft]:
    """The draft becomes the newest checkpoint, or with `keep_as` one that is never removed."""
    with _drafting(run_dir, _KEPT_FOR_GOOD if keep_as else _RECENT, env_steps, keep_as) as draft:
        yield draft
    if keep_as is None:
        _remove_old(run_dir)


@contextmanager
def saving_best(run_dir: Location, env_steps: int) -> Iterator[Draft]:
    """The draft takes the place of the best agent so far."""
    with _drafting(run_dir, _BEST, env_steps) as draft:
        yield draft
    for folder in _listed(run_dir, _BEST)[:-1]:
        if _has_only_own_files(folder.own, b""):
            (store_at(run_dir) / _BEST).delete_folder(folder.name)


@contextmanager
def _drafting(
    run_dir: Location, parent: str, env_steps: int, number: int | None = None
) -> Iterator[Draft]:
    run, digests = store_at(run_dir), Digests()
    store = run / parent
    number = number or max(map(_number, _numbered(store.list())), default=0) + 1

    def manifest() -> bytes:
        content = {"format_version": FORMAT_VERSION, "env_steps": env_steps, "sha256": digests}
        return json.dumps(content).encode()

    with store.drafting(f"{number:06d}-step-{env_steps}", manifest) as folder:
        yield Draft(Folder(folder, run / _SHARED), digests)


def void_drafts(run_dir: Location) -> None:
    """For a process that has just taken the folder, in case its last holder is still alive."""
    for parent in _RECENT, _KEPT_FOR_GOOD, _BEST:
        (store_at(run_dir) / parent).void_drafts()


def _remove_old(run_dir: Location) -> None:
    """One to which a user has added a file stays whole, with its segments."""
    store, shared = store_at(run_dir) / _RECENT, store_at(run_dir) / _SHARED
    oldest = _number(_listed(run_dir, _RECENT)[-_RECENT_COUNT:][0].name)
    kept = removed = b""  # manifests, searched and not parsed, as one may be damaged
    for name in _numbered(store.list()):
        manifest = b""
        with suppress(FileNotFoundError, NotADirectoryError):
            manifest = (store / name).read(MANIFEST)
        if _number(name) < oldest and _has_only_own_files(store / name, manifest):
            store.delete_folder(name)
            removed += manifest
        else:
            kept += manifest
    for name in shared.list():
        if os.fsencode(name) not in kept and _is_own_segment(shared, name, removed):
            shared.delete(name)


def _has_only_own_files(folder: Store, manifest: bytes) -> bool:
    names = folder.list()
    unlisted = (name for name in names if os.fsencode(f'"{name}": "') not in manifest)
    return bool(names) and all(re.fullmatch(f"{_USUAL_FILE}|{_HALF_WRITTEN}", n) for n in unlisted)


def _is_own_segment(shared: Store, name: str, manifests: bytes) -> bool:
    if not re.fullmatch(_SEGMENT, name):
        return bool(re.fullmatch(_HALF_WRITTEN, name))
    if name.encode() in manifests:
        return True
    with suppress(OSError):  # no manifest names those of a save that failed
        content = shared.read(name)
        return name == f"{_digest(content)}.npz" and b"outline.npy" in content
    return False


def newest_folder(run_dir: Location) -> Folder | None:
    return next(reversed(_listed(run_dir, _RECENT)), None)


def kept_steps(run_dir: Location) -> list[int]:
    return [_number(folder.name) for folder in _listed(run_dir, _KEPT_FOR_GOOD)]


def load_latest(run_dir: Location, names: Collection[str], check_all: bool = False) -> Checkpoint:
    """The newest whose named files, or all of them, are intact."""
    tried, damage = set[Folder](), list[str]()
    while untried := [folder for folder in _listed(run_dir, _RECENT) if folder not in tried]:
        tried.add(folder := untried[-1])
        try:
            found = _read(folder, names, check_all)
        except _DamageError as error:
            if folder in _listed(run_dir, _RECENT):  # else the run has moved on and removed it
                damage.append(str(error))
            continue
        if damage:
            message = f"{'; '.join(damage)}. Falling back to {folder.name}."
            warnings.warn(message, SfdistWarning, stacklevel=2)
        return found
    if damage:
        raise InputError(f"{run_dir}: every checkpoint is damaged: {'; '.join(damage)}")
    cause = "holds no checkpoint" if run_dir.is_dir() else "no such folder"
    raise InputError(f"{run_dir}: {cause}; give the run_dir of a run that has begun to learn")


def load_best(run_dir: Location, names: Collection[str]) -> Checkpoint:
    if not (folders := _listed(run_dir, _BEST)):
        raise InputError(
            f"step: {run_dir} has no best agent. A run keeps one from its first evaluation in an "
            "environment"
        )
    return _read_or_refuse(folders[-1], names)


def load_step(run_dir: Location, names: Collection[str], step: int) -> Checkpoint:
    """The one that was kept for this step, or that is exactly so old."""
    kept, recent = _listed(run_dir, _KEPT_FOR_GOOD), _listed(run_dir, _RECENT)
    by_step = {_env_steps(folder): folder for folder in kept + recent}
    by_step |= {_number(folder.name): folder for folder in kept}
    if step not in by_step:
        offered = sorted({*kept_steps(run_dir), *map(_env_steps, recent)})
        raise InputError(
            f"step: {run_dir} has no agent of step {step}, only of {offered}. "
            "checkpoint.agent_every_steps keeps more"
        )
    return _read_or_refuse(by_step[step], names)


def _read_or_refuse(folder: Folder, names: Collection[str]) -> Checkpoint:
    try:
        return _read(folder, names, check_all=False)
    except _DamageError as error:
        raise InputError(str(error)) from None


def _read(folder: Folder, names: Collection[str], check_all: bool) -> Checkpoint:
    try:
        manifest = json.loads(folder.read(MANIFEST))
        version = manifest["format_version"]
        if version <= FORMAT_VERSION:
            digests = manifest["sha256"]
            if manifest["env_steps"] != _env_steps(folder):
                raise ValueError("its manifest and its name disagree")
            files, present = dict[str, bytes](), folder.own.list()
            for name, digest in digests.items():
                # A name that leads nowhere may be that of a wanted file, with a flipped bit.
                if check_all or name in names or not (name in present or _is_shared(name)):
                    if _digest(content := folder.read(name)) != digest:
                        raise ValueError(f"wrong checksum of {name}")
                    files |= {name: content} if name in names else {}
            return Checkpoint(folder, version, manifest["env_steps"], files)
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise _DamageError(f"{folder} is damaged: {error}") from None
    raise InputError(
        f"{folder}: has format {version}, but this sfdist reads formats up to {FORMAT_VERSION}; "
        "upgrade sfdist"
    )


def _listed(run_dir: Location, parent: str) -> list[Folder]:
    run = store_at(run_dir)
    return [Folder(run / parent / n, run / _SHARED) for n in _numbered((run / parent).committed())]


def _numbered(names: Iterable[str]) -> list[str]:
    return sorted((name for name in names if re.fullmatch(NUMBERED, name)), key=_number)


def _number(name: str) -> int:
    return int(name.partition("-")[0])


def _env_steps(folder: Folder) -> int:
    return int(folder.name.rpartition("-")[2])


def _is_shared(name: str) -> bool:
    return name.startswith(f"{_SHARED}/")


def _file(name: str) -> str:
    return name.rpartition("/")[2]


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
