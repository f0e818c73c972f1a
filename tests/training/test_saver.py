from dataclasses import replace
from types import SimpleNamespace

import pytest
import runs

from sfdist.storage import checkpoint
from sfdist.training.saved_run import Progress
from sfdist.training.saving import Saver


@pytest.mark.parametrize(("updates", "kept"), [(700, [3000]), (780, [3000]), (1100, [])])
def test_a_resumed_run_keeps_the_agent_that_its_learner_had_yet_to_offer(tmp_path, updates, kept):
    """An update is four steps, and the saved run's collectors led by more than this one's can."""
    plan = runs.plan("total_steps=10000", "checkpoint.agent_every_steps=3000")
    resumed = replace(plan, saved=SimpleNamespace(progress=Progress(4500, updates)))
    saver = Saver(resumed, tmp_path, on_saved=print)
    saver.offer_agent(4500, lambda: runs.random_snapshot(plan.spec))
    assert list(checkpoint.kept_steps(tmp_path)) == kept
