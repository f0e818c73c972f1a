"""Some of the observations that a saved run has seen."""

from contextlib import suppress

import numpy as np

from sfdist.agent.model import ModelSpec
from sfdist.base.errors import InputError
from sfdist.base.paths import Location
from sfdist.config.loading import CONFIG, load_config
from sfdist.data.sets.fitting import records_of
from sfdist.data.sets.formats import reader_for
from sfdist.training.saved_run import SavedRun


def seen_observations(run_dir: Location, spec: ModelSpec, count: int) -> np.ndarray | None:
    """Records from its replay or its data. None if there is only an agent, or the data is gone."""
    with suppress(InputError, OSError):
        if len(records := _newest(run_dir, spec)):
            return records[np.random.default_rng(0).integers(len(records), size=count)]
    return None


def _newest(run_dir: Location, spec: ModelSpec) -> np.ndarray:
    if path := load_config(run_dir / CONFIG).data.path:
        return records_of(next(reader_for(path).parts())[1].obs, spec.env.observations)
    saved = SavedRun.latest(run_dir, check_all=False)
    return saved.newest_rows()["obs"] if saved else np.zeros(0)
