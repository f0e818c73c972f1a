"""Starts the actors again from the last checkpoint when the learner or a shard is lost.

The rest of the replay and a learner that has gone on would not match a restored part, so all go
back together.
"""

from dataclasses import replace
from pathlib import Path

from ray.util.placement_group import PlacementGroup

from sfdist.agent.saved import Snapshot
from sfdist.distributed import cluster
from sfdist.distributed.crew import Crew
from sfdist.distributed.driver import Driver
from sfdist.distributed.faults import Fault, FaultLog, Patience
from sfdist.evaluation.scores import Evaluation
from sfdist.training.plan import Plan
from sfdist.training.recorder import Recorder
from sfdist.training.saved_run import SavedRun
from sfdist.training.saver import Saver
from sfdist.training.stopping import Stop


class Supervisor:
    def __init__(self, plan: Plan, run_dir: Path, group: PlacementGroup | None = None) -> None:
        nodes = cluster.possible_nodes()
        cluster.check_fit(plan.config, nodes, resumes=plan.saved is not None)
        self.device = cluster.learner_device(plan.config, nodes)
        self._plan, self._run_dir, self._group = plan, run_dir, group
        self._patience = Patience(plan.config.timeout_s)
        self._faults = FaultLog(plan.config.total_steps)
        self._driver = self._new_driver()

    def start(self) -> None:
        self._driver.start(self._run_dir)

    def run(self, recorder: Recorder, saver: Saver, stop: Stop) -> tuple[Snapshot, Evaluation]:
        is_started = True
        while True:
            try:
                if not is_started:
                    self.start()
                return self._driver.run(recorder, saver, stop)
            except Fault as fault:
                self.close()
                self._plan = replace(self._plan, saved=SavedRun.latest(self._run_dir))
                remedy = f"Going back to step {self._plan.start.env_steps:,}."
                self._faults.record("the learner or replay", fault, self._driver.env_steps, remedy)
                recorder.go_back_to(self._plan.start)
                self._driver, is_started = self._new_driver(), False

    def close(self) -> None:
        self._driver.close()

    def _new_driver(self) -> Driver:
        return Driver(Crew(self._plan, self._patience, self._faults), self.device, self._group)
