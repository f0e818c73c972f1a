"""The head pod's preStop hook: has each job save and end, while Ray is still there to do it.

Kubernetes signals only Ray itself. `ray job stop` would mark a job as stopped on purpose, and
KubeRay would then not try it again.
"""

import contextlib

import psutil
from ray.job_submission import JobSubmissionClient

drivers = []
for job in JobSubmissionClient().list_jobs():
    if job.driver_info and not job.status.is_terminal():
        with contextlib.suppress(psutil.NoSuchProcess):
            driver = psutil.Process(int(job.driver_info.pid))
            if "RAY_JOB_CONFIG_JSON_ENV_VAR" in driver.environ():  # else it runs in another pod
                driver.terminate()
                drivers.append(driver)
psutil.wait_procs(drivers)
