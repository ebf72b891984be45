# docker build -t nextitem .                                    prepares and trains on a CPU
# docker build -t nextitem-gpu --build-arg EXTRAS='[gpu]' .     the same on NVIDIA GPUs
# docker build -t nextitem-worker --target worker .             a Beam or Dask worker, with no TensorFlow
# docker build -t nextitem-serving --target serving .           TF Serving; see compose.yaml

FROM apache/beam_python3.11_sdk:2.79.0 AS worker
COPY constraints.txt requirements-worker.txt /source/
RUN pip install --no-cache-dir -c /source/constraints.txt -r /source/requirements-worker.txt \
    dask distributed gcsfs s3fs
COPY . /source
RUN pip install --no-cache-dir --no-deps /source

# The same minor version as the TensorFlow in setup.py.
FROM tensorflow/serving:2.21.0 AS serving
COPY deploy/models.config deploy/monitoring.config /etc/nextitem/
# Run a request's operations in its own thread. Most take less time than a change of thread.
ENV TF_NUM_INTEROP_THREADS=-1
# A version in a bucket is seen before it is whole, and its upload may take 15 minutes. So try it
# for 20, and load in other threads, so that an abandoned upload does not hold up the next version.
ENTRYPOINT ["tensorflow_model_server", "--port=8500", "--rest_api_port=8501", \
    "--max_num_load_retries=120", "--load_retry_interval_micros=10000000", "--num_load_threads=2", \
    "--model_config_file=/etc/nextitem/models.config", \
    "--monitoring_config_file=/etc/nextitem/monitoring.config"]

FROM python:3.11-slim AS trainer
ARG EXTRAS=""
RUN --mount=type=bind,target=/source,readwrite \
    pip install --no-cache-dir -c /source/constraints.txt "/source${EXTRAS}"
RUN useradd --create-home --uid 1000 nextitem
USER nextitem
WORKDIR /home/nextitem
ENTRYPOINT ["nextitem"]
CMD ["--help"]
