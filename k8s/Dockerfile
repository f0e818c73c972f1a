# From the repository's root:
#   docker build -f k8s/Dockerfile -t IMAGE .                            for CPUs
#   docker build -f k8s/Dockerfile -t IMAGE --build-arg TORCH_INDEX= .   for CUDA, PyPI's own build
FROM python:3.11.11-slim-bookworm
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /opt/sfdist

# learner.compile needs a compiler, on a GPU too.
RUN apt-get update && apt-get install -y --no-install-recommends g++ && rm -r /var/lib/apt/lists/*

COPY k8s/requirements.txt k8s/cuda.txt k8s/
RUN python -m pip install --no-deps ${TORCH_INDEX:+--index-url $TORCH_INDEX} \
        --constraint k8s/requirements.txt torch \
    && python -m pip install --requirement k8s/requirements.txt --constraint k8s/cuda.txt

COPY pyproject.toml README.md ./
COPY sfdist sfdist
COPY configs configs
COPY launch launch
RUN python -m pip install --constraint k8s/requirements.txt . && rm -r sfdist build *.egg-info
COPY k8s/stop_jobs.py k8s/

# Where GKE mounts the GPU's driver.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
# This user has no entry in /etc/passwd, so libraries take its name and home from here.
ENV USER=sfdist HOME=/tmp PYTHONUNBUFFERED=1
USER 1000:1000
