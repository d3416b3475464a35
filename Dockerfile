# For the CPU:  docker build -t weaklink .
# For CUDA:     docker build -t weaklink --build-arg DEVICE=cuda .
#
# BASE is any Debian or Ubuntu image that has, or can install, Python 3.11 or later. The CUDA build
# needs no CUDA base: NVIDIA's libraries come as wheels, and the driver comes from the host.
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS python
# The package's version is whatever the base's release has.
# hadolint ignore=DL3008
RUN if ! python3 -c 'import ensurepip' 2>/dev/null; then \
        apt-get update && \
        apt-get install -y --no-install-recommends ca-certificates python3 python3-venv && \
        rm -rf /var/lib/apt/lists/*; \
    fi

FROM python AS build
ARG DEVICE=cpu
WORKDIR /source
COPY pyproject.toml constraints.txt constraints-cuda.txt README.md LICENSE ./
COPY protos protos
COPY service service
COPY client client
COPY models models
RUN case "${DEVICE}" in \
        cpu) extras=cluster ;; \
        cuda) extras=cluster,cuda ;; \
        *) echo "DEVICE must be cpu or cuda" >&2; exit 1 ;; \
    esac && \
    python3 -m venv /opt/weaklink && \
    /opt/weaklink/bin/pip install --no-cache-dir \
        --constraint constraints.txt --constraint constraints-cuda.txt ".[${extras}]"

FROM python
ARG DEVICE=cpu
RUN useradd --uid 10001 --create-home weaklink && \
    install -d -o weaklink -g weaklink /var/cache/weaklink
COPY --from=build /opt/weaklink /opt/weaklink
ENV PATH=/opt/weaklink/bin:${PATH} \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    WEAKLINK_DEVICE=${DEVICE} \
    WEAKLINK_LISTEN=0.0.0.0:50051 \
    WEAKLINK_CACHE_DIR=/var/cache/weaklink \
    WEAKLINK_HEALTH_SOCKET=/tmp/weaklink-health
USER 10001
WORKDIR /home/weaklink
VOLUME /var/cache/weaklink
EXPOSE 50051
HEALTHCHECK --interval=15s --timeout=10s --start-period=60s CMD ["python", "-m", "weaklink_service.health"]
ENTRYPOINT ["weaklink"]
CMD ["serve"]
