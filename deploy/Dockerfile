# From the root of the source:
#   docker build -f deploy/Dockerfile -t erelong:0.1.0 .
#   docker build -f deploy/Dockerfile -t erelong:0.1.0-gpu --build-arg VARIANT=gpu .
ARG VARIANT=cpu

FROM python:3.11-slim-bookworm AS cpu
# LightGBM needs libgomp1.
RUN apt-get update && apt-get install --yes --no-install-recommends libgomp1 && rm -rf /var/lib/apt/lists/*
RUN groupadd --gid 10001 erelong \
    && useradd --uid 10001 --gid 10001 --home-dir /var/lib/erelong --shell /usr/sbin/nologin erelong \
    && install --directory --owner 10001 --group 10001 --mode 750 /var/lib/erelong
RUN python -m venv /opt/erelong
ENV PATH=/opt/erelong/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1

# torch brings its own CUDA libraries. They take gigabytes, so they get a layer that outlasts changes to the source.
FROM cpu AS gpu
RUN --mount=source=constraints.txt,target=/constraints.txt pip install --constraint /constraints.txt torch

FROM $VARIANT
RUN --mount=target=/source pip install --constraint /source/constraints.txt /source
COPY deploy/entrypoint.sh /opt/erelong/bin/
RUN entrypoint.sh --compile && chmod -R a+rX /opt/erelong/kernels
ENV NUMBA_CACHE_DIR=/var/lib/erelong/numba
VOLUME /var/lib/erelong
WORKDIR /var/lib/erelong
USER 10001:10001
EXPOSE 8642
ENTRYPOINT ["entrypoint.sh"]
CMD ["--help"]
