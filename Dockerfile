# docker build -t twinpath .                         the control plane
# docker build -t twinpath-agent --target agent .    the node agent alone
# BASE may be any image of Debian 12 with Python 3.11 and pip.
ARG BASE=python:3.11-slim-bookworm
FROM $BASE AS base
RUN useradd --uid 10001 --create-home twinpath && install -d -o twinpath /var/lib/twinpath
ENV PATH=/opt/twinpath/bin:$PATH PYTHONUNBUFFERED=1 TWINPATH_HOME=/var/lib/twinpath XDG_STATE_HOME=/var/lib/twinpath

FROM base AS source
RUN pip install --no-cache-dir 'uv>=0.13,<0.14'
ENV UV_PROJECT_ENVIRONMENT=/opt/twinpath UV_COMPILE_BYTECODE=1
WORKDIR /source
COPY . .

FROM source AS build-agent
RUN uv sync --frozen --only-group agent && uv pip install --python /opt/twinpath --no-deps .

FROM source AS build-server
# Only the server simulates, so only its image is compiled. The compiler stays behind in this stage.
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev libpython3-dev
RUN uv sync --frozen --no-dev --no-install-project \
    && HATCH_BUILD_HOOK_ENABLE_CUSTOM=true uv build --wheel --python /opt/twinpath \
    && uv pip install --python /opt/twinpath --no-deps dist/*.whl

FROM base AS agent
COPY --from=build-agent /opt/twinpath /opt/twinpath
USER 10001
ENTRYPOINT ["twinpath-agent"]
CMD ["run"]

FROM base AS server
# pg_dump and pg_restore, of the same version as the server in docker-compose.yml.
RUN apt-get update && apt-get install -y --no-install-recommends postgresql-client-15 && rm -rf /var/lib/apt/lists
COPY --from=build-server /opt/twinpath /opt/twinpath
USER 10001
EXPOSE 8000
CMD ["twinpath", "serve", "web", "--host", "0.0.0.0"]
