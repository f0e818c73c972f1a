"""The head pod's preStop hook: has each job save and end, while Ray is still there to do it.

Kubernetes signals only Ray itself. `ray job stop` would mark a job as stopped on purpose, and
KubeRay would then not try it again. Ray does not know the process of a job that never connects
to it, as with collectors.count=0, so each is found by a variable that Ray gives it.
"""

import contextlib
import json
from pathlib import Path

import psutil
from ray.job_submission import JobSubmissionClient

jobs = [job.submission_id for job in JobSubmissionClient().list_jobs() if job.submission_id]


def is_python_of_a_job(process):
    with contextlib.suppress(psutil.Error):
        config = process.environ().get("RAY_JOB_CONFIG_JSON_ENV_VAR", "")
        is_python = Path(process.exe()).name.startswith("python")
        return is_python and any(json.dumps(job) in config for job in jobs)
    return False


drivers = []
for process in filter(is_python_of_a_job, psutil.process_iter()):
    with contextlib.suppress(psutil.NoSuchProcess):
        if not any(map(is_python_of_a_job, process.parents())):
            process.terminate()
            drivers.append(process)
psutil.wait_procs(drivers)
