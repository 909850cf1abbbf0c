# The base image: the toolchain, every dependency, and the compiled kernels. Rebuild it when one of those changes.
#   docker build -f build/Dockerfile -t kubeflux-base .
ARG PARENT=docker.io/library/python:3.11-slim-bookworm
FROM ${PARENT}
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY . .
ENV PIP_CONSTRAINT=/src/constraints.txt PIP_NO_CACHE_DIR=1
RUN python3 -m venv /opt/toolchain \
    && /opt/toolchain/bin/pip install setuptools Cython \
    && /opt/toolchain/bin/pip wheel --no-build-isolation --no-deps --wheel-dir /tmp/first . \
    && python3 -m venv --without-pip /opt/kubeflux \
    && /opt/toolchain/bin/pip --python /opt/kubeflux/bin/python install /tmp/first/*.whl \
    && /opt/toolchain/bin/pip --python /opt/kubeflux/bin/python uninstall --yes kubeflux py-rattler \
    && rm -rf /tmp/first
