"""Exact mathematics of finite MDPs, and Model Features. docs/tabular.md lists the API."""

from sfdist.tabular.abstraction import (
    abstract_mdp,
    bisimulation,
    partition_matrix,
    proposition_1_holds,
    theorem_1_holds,
    weight_matrix,
)
from sfdist.tabular.env import FiniteMDPEnv
from sfdist.tabular.mdp import FiniteMDP
from sfdist.tabular.model_features.fitting import refit
from sfdist.tabular.model_features.learning import learn_model_features, partition_of
from sfdist.tabular.model_features.model import ModelFeatures
from sfdist.tabular.planning import (
    bellman_operator,
    gpi_policy,
    optimal_policy,
    optimal_q,
    state_values,
    successor_features,
    successor_measure,
)
from sfdist.tabular.sources import load_mdp, random_block_mdp

__all__ = [
    "FiniteMDP",
    "FiniteMDPEnv",
    "ModelFeatures",
    "abstract_mdp",
    "bellman_operator",
    "bisimulation",
    "gpi_policy",
    "learn_model_features",
    "load_mdp",
    "optimal_policy",
    "optimal_q",
    "partition_matrix",
    "partition_of",
    "proposition_1_holds",
    "random_block_mdp",
    "refit",
    "state_values",
    "successor_features",
    "successor_measure",
    "theorem_1_holds",
    "weight_matrix",
]
