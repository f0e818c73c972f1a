# Values for the operator's Helm chart.
env:
  # KubeRay fails a job whose head is silent for this long, and never retries it. A pod is evicted
  # from a dead node only after 300 s, which is also the default here.
  - {name: RAYJOB_STATUS_CHECK_TIMEOUT_SECONDS, value: "1800"}
