# The runtime image. Give it the same PARENT as the base image.
#   docker build -t kubeflux .
ARG PARENT=docker.io/library/python:3.11-slim-bookworm
ARG BASE=kubeflux-base

FROM ${BASE} AS build
COPY . /changed
# Files that have not changed keep their times, so only the kernels that did are compiled again.
RUN cd /changed \
    && find . -type f ! -exec cmp -s {} /src/{} \; -exec install -D -m 644 {} /src/{} \; \
    && cd /src \
    && find fluxion graphs jobspec kubeflux kuberuntime sidecar -type f ! -exec test -e /changed/{} \; -delete \
    && find .build -name '*.py' -delete \
    && /opt/toolchain/bin/pip wheel --no-build-isolation --no-deps --wheel-dir /wheel . \
    && /opt/toolchain/bin/pip --python /opt/kubeflux/bin/python install --no-deps /wheel/*.whl

FROM ${PARENT}
COPY --from=build /opt/kubeflux /opt/kubeflux
ENV PATH=/opt/kubeflux/bin:$PATH
USER 65532:65532
ENTRYPOINT ["kubeflux"]
CMD ["run"]
