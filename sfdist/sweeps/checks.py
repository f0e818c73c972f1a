"""What can be found wrong with a trial before any trial starts."""

import json
from collections.abc import Sequence

from sfdist.agent.baselines import build_model
from sfdist.base.errors import InputError, SfdistError
from sfdist.config.model_features import ModelFeaturesConfig
from sfdist.config.schema import Config
from sfdist.jobs import model_features, resume
from sfdist.sweeps.trials import Trial, in_trial
from sfdist.training.plan import Plan


def check_trials(trials: Sequence[Trial], validates: bool) -> list[str]:
    """Returns each one's contest: trials compete in early stopping only if theirs is the same."""
    contests: dict[str, str] = {}
    found = []
    for trial in trials:
        config, draw = trial.config.model_copy(deep=True), ""
        try:
            if isinstance(config, Config):
                resume.match_earlier_run(config, trial.folder)
                if trial.setting not in contests:
                    contests[trial.setting] = _check_training(config, validates)
            elif isinstance(config, ModelFeaturesConfig):
                model_features.match_earlier_run(config, trial.folder)
                draw = f" from seed {config.seed}" if config.mdp == "random" else ""
                if trial.setting not in contests:
                    model_features.checked_mdp(config)
                    contests[trial.setting] = json.dumps(
                        [config.mdp, config.mdp_kwargs, config.gamma]
                    )
        except SfdistError as error:
            raise in_trial(trial.folder.name, error) from None
        found.append(contests[trial.setting] + draw)
    return found


def _check_training(config: Config, validates: bool) -> str:
    plan = Plan.check(config)
    if not validates:
        return ""
    validation = plan.suite.for_validation(config)
    try:
        build_model(plan.spec).require_playable(validation.weights)
    except InputError as error:
        raise InputError(f"early_terminate: {error}") from None
    # A trial that has run has its time limit written down, and a new one has not.
    env = config.env.model_dump() | {"max_episode_steps": plan.factory.time_limit}
    return json.dumps([env, config.gamma, validation.labels], sort_keys=True)
