"""The name of every number that a run can log or leave in its summary."""

from sfdist.config.schema import CANDIDATE_CHOICES

_OF_EACH_CHOICE = """return undiscounted_return return_stderr value_gap value_error score regret
    worst_regret worst_task worst_score success_rate"""
_OF_A_CURVE = """return undiscounted_return return_stderr score regret worst_regret worst_score
    success_rate"""
CURVES = [
    *(f"curve/{name}" for name in ("expected_utility", "expected_utility_stderr", "hypervolume")),
    *(
        f"curve/{choice}{name}"
        for choice in ("", *(f"{each}/" for each in CANDIDATE_CHOICES))
        for name in _OF_A_CURVE.split()
    ),
]
_SECTIONS = {
    "": f"env_steps wall_s updates episodes snapshot_steps time_limit {' '.join(CURVES)}",
    "validation/": "return",
    "collect/": "return episode_length",
    "learner/": """vector_loss value_loss actor_loss support_loss measure_loss orthonormality_loss
        novelty_loss explorer_loss explorer_critics_loss mean_value learning_rate""",
    "learner_time/": "update data publish idle",
    "features/": "loss scale rank rewarded_rows",
    "held_out/": "vector_loss value_loss mean_value supported explained",
    "system/": "steps_per_s updates_per_s replay_ratio saving_share weight_staleness",
    "eval/": f"""{_OF_EACH_CHOICE} episodes optimum optimum_is_approximate explained
        did_not_learn unrewarded_tasks psi_error worst_psi_error hypervolume
        expected_utility expected_utility_stderr max_utility_loss cardinality sparsity""",
} | {f"eval/{choice}/": _OF_EACH_CHOICE for choice in CANDIDATE_CHOICES}
_OF_MODEL_FEATURES = {
    "": """env_steps wall_s updates loss reward_error successor_error transition_norm bound dim
        blocks exact_blocks partition_is_exact""",
} | dict.fromkeys(("value_error/", "policy_bound/"), "optimal uniform half_greedy")

METRICS = {
    command: [prefix + name for prefix, names in sections.items() for name in names.split()]
    for command, sections in (("train", _SECTIONS), ("model-features", _OF_MODEL_FEATURES))
}
