# This adds the DualPath connector to an image that has vLLM 0.32 or later. From the repository's root:
#   docker build -t twinpath-vllm --build-arg BASE=YOUR_VLLM_IMAGE -f deploy/engine.Dockerfile .
# Give --build-arg EXTRAS= if that image already has Mooncake's Transfer Engine.
ARG BASE
FROM $BASE
ARG EXTRAS=[cuda]
COPY connector /tmp/connector
RUN python3 -m pip install --no-cache-dir "/tmp/connector$EXTRAS" && rm -r /tmp/connector
