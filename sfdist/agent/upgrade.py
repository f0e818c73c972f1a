"""Turns what an older release saved into today's format, before any class sees it.

docs/run-folder.md says how the formats differ.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sfdist.agent.features.phi import LearnedPhi
from sfdist.base.errors import InputError
from sfdist.base.state import State
from sfdist.config.loading import dotted
from sfdist.data.tensors import as_arrays, as_tensors
from sfdist.data.transitions import Weights
from sfdist.nets.psi import ScaledPsi
from sfdist.nets.standardiser import Standardiser

HYPERPARAMETERS = "hyperparameters.json"  # formats 3 to 5 have it in place of a method's settings
_OF_PSI = "weight_decay", "softness", "near_share", "reflects_z"


def agent_description(saved: State) -> State:
    """The content of agent.json. Before format 6, the method followed from the other entries."""
    if "method" in saved:
        return saved
    env, baseline = {"encoder": {"encoding": 1}} | saved["env"], saved.get("baseline", "none")
    method = "usfa" if baseline == "none" else baseline
    if env.get("action_space", {}).get("type") == "Box":
        method = "actor_critic" if baseline == "none" else "uvfa_actor_critic"
    features = saved["features"]
    if features["kind"] == "fb":  # that B has the network of `random`, and now no loss either
        features = features | {"kind": "random", "kwargs": {}}
    return saved | {"env": env, "method": method, "features": features}


def weights(state: dict[str, Tensor], prefix: str, network: nn.Module) -> None:
    """Adds the buffers that formats before 4 lack, with values that change no answer."""
    for name, module in network.named_modules():
        at = f"{prefix}{name}." if name else prefix
        if isinstance(module, ScaledPsi):
            unbounded = torch.tensor([[-math.inf], [math.inf]]).repeat(1, len(module.scale))
            state.setdefault(f"{at}bounds", unbounded)
        if isinstance(module, LearnedPhi) and module.has_tasks:
            state.setdefault(f"{at}unit", torch.ones(()))
        is_standardiser = isinstance(module, Standardiser) and f"{at}variance" in state
        if is_standardiser and f"{at}usual_range" not in state:
            variance = state[f"{at}variance"].double()
            state[f"{at}variance"] = variance + 1e-12  # a floor that those agents added
            state[f"{at}usual_range"] = state[f"{at}outlier_size"] = torch.zeros_like(variance)


def fixed_settings(description: State, recorded: State | None) -> State:
    """By dotted key, those that a run must keep. Formats 1 and 2 record only their agent's."""
    if recorded is None:
        keys = description.keys() & {"gamma", "baseline", "network"}
        recorded = dict(dotted({key: description[key] for key in keys}))
    # Where the key did not exist yet, today's default for it must not change the run.
    earlier = {"learner.psi_gamma": description.get("psi_gamma", 1.0), "env.batched": False}
    return earlier | recorded


def method_settings(method: str, hyperparameters: State) -> State:
    """Format 2 saved none, and had a hard maximum and no limit on idle repeats."""
    psi = {"softness": 0} | hyperparameters.get("psi", {})
    collector = {"idle_repeats": 30} | hyperparameters.get("collector", {})
    names = (*_OF_PSI, "pessimism") if method.endswith("actor_critic") else _OF_PSI
    found = {name: psi[name] for name in names if name in psi}
    found |= {k: collector[k] for k in ("longest_repeat", "idle_repeats") if k in collector}
    return found | {"clips_psi": not psi.get("bounds_margin")}


def notice(description: State, hyperparameters: State) -> str | None:
    """What to tell of a run that cannot go on as it was trained."""
    if description["features"]["kind"] == "fb":
        how = "an earlier kind of fb, whose B now stays as it is"
    elif hyperparameters.get("psi", {}).get("shares_scale"):
        how = "the earlier training for goals"
    else:
        return None
    return f"This run began with {how}. It trains on as plain successor features of its phi."


def learner_state(saved: State, model: Any, agent: Weights, optimiser: str) -> State:
    """Formats 2 to 5 have a part for each objective. `agent` has the weights as they were saved."""
    if "methods" in saved:
        return saved
    if "psi" not in saved:
        saved = _by_name(saved, model, optimiser)
    psi, steps = saved["psi"], {}
    target = as_tensors(psi["target"])
    weights(target, "", model.psi)
    main = {f"target.{name}": array for name, array in as_arrays(target).items()}
    methods = {"main": main | {"target_square": psi["target_square"], "extremes": psi["bounds"]}}
    methods["remembering"] = {}
    for name in saved.keys() & {"psi", "actor", "support"}:
        steps[name] = _step(name, saved[name]["rate"], saved[name]["optimiser"])
    if "support" in saved:
        methods["support"] = {}
    if features := saved.get("features"):
        for name, rate in zip(("features", "refit"), features["rates"], strict=True):
            steps[name] = _step("features", rate, features["optimiser"])
        square_sum, rewarded_rows, rows_seen = features["totals"]
        own = {"rows_seen": rows_seen}
        if model.features.has_tasks:
            own = {"reward_square_sum": square_sum, "rewarded_rows": rewarded_rows}
            own["has_unit"] = "features.unit" in agent
        own["is_slowed"] = saved["updates"] >= features["slowed_from"]
        methods["features"] = {name: np.array(value) for name, value in own.items()}
    return {"updates": saved["updates"], "methods": methods, "steps": steps}


def shard(saved: State) -> State:
    """Before format 5, the file held the whole ring by its slots."""
    if "segments" in saved:
        return saved
    oldest = saved["written"] - len(saved["rows"])
    ordered = {name: np.roll(saved[name], -oldest) for name in ("rows", "rows_to_next")}
    piece = {"changed": np.zeros(0, np.int64), "span": [oldest, saved["written"]]}
    return saved | ordered | piece | {"segments": [], "open_rows": [], "oldest": oldest}


def collector(saved: State) -> State:
    """Format 2 had no memory."""
    return {"carry": {}} | saved


def _step(part: str, rate: State, moments: State) -> State:
    return {"rate": rate, "optimiser": {f"{part}.{name}": each for name, each in moments.items()}}


def _by_name(state: State, model: Any, optimiser: str) -> State:
    """Format 2 has psi's state at the top, and each optimiser's by the position of the weight.

    The saved target network lists psi's weights in that order. phi's are in the order that its
    class makes them, to which the fixtures hold the built-in kinds.
    """
    weights, saved = dict(model.psi.named_parameters()), state["optimiser"]
    names = [name for name in state["target"] if name in weights]
    if ("tensors" in saved) != (optimiser == "soap"):
        raise InputError("learner.optimiser: the run was trained with the other one")
    if "tensors" not in saved:
        by_name = {names[int(place)]: moments for place, moments in saved.items()}
    else:  # SOAP's moments are flat, and its bases are numbered among the matrices
        by_name, start, matrices = {}, 0, 0
        for name in (n for n in names if weights[n].requires_grad and weights[n].numel()):
            stop, tensors = start + weights[name].numel(), saved["tensors"]
            by_name[name] = {key: tensors[key][start:stop] for key in ("mean", "square")}
            by_name[name]["step"], start = np.array(saved["steps"]), stop
            if weights[name].ndim > 1:
                for key in (key for key in tensors if f" {matrices} " in key):
                    by_name[name][key.replace(f" {matrices} ", " ")] = tensors[key]
                matrices += 1
    if features := state["features"]:
        names = [name for name, _ in model.features.named_parameters()]
        features["optimiser"] = {names[int(k)]: v for k, v in features["optimiser"].items()}
    return state | {"psi": state | {"optimiser": by_name}}
