# Adds your own package, whose folder is the build's context:
#   docker build -f k8s/environment.Dockerfile --build-arg BASE=IMAGE -t OTHER_IMAGE path/to/package
ARG BASE=sfdist:0.1.0
FROM ${BASE}
USER 0
COPY . /opt/environment
RUN python -m pip install --constraint /opt/sfdist/k8s/requirements.txt /opt/environment
USER 1000:1000
