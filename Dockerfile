# docker build -t nextitem .                                    prepares and trains on a CPU
# docker build -t nextitem-gpu --build-arg EXTRAS='[gpu]' .     the same on NVIDIA GPUs
# docker build -t nextitem-worker --target worker .             a Beam worker, with no TensorFlow

FROM apache/beam_python3.11_sdk:2.79.0 AS worker
COPY constraints.txt requirements-worker.txt /source/
RUN pip install --no-cache-dir -c /source/constraints.txt -r /source/requirements-worker.txt
COPY . /source
RUN pip install --no-cache-dir --no-deps /source

FROM python:3.11-slim AS trainer
ARG EXTRAS=""
RUN --mount=type=bind,target=/source,readwrite \
    pip install --no-cache-dir -c /source/constraints.txt "/source${EXTRAS}"
RUN useradd --create-home --uid 1000 nextitem
USER nextitem
WORKDIR /home/nextitem
ENTRYPOINT ["nextitem"]
CMD ["--help"]
