# From the repository's root:
#   docker build -f docker/Dockerfile -t rl-service:cpu .
#   docker build -f docker/Dockerfile -t rl-service:cuda --build-arg FLAVOUR=cuda .
# Ray refuses a driver whose Python differs from the cluster's, so this follows .python-version.
ARG BASE=python:3.14-slim
FROM ${BASE}

# EGL and Mesa draw MuJoCo with no display. KubeRay's health checks call wget, and Ray's launcher rsync and ssh.
RUN apt-get update \
 && apt-get install -y --no-install-recommends \
      ca-certificates tini libegl1 libgl1-mesa-dri wget rsync openssh-client \
 && rm -rf /var/lib/apt/lists/*

# PyPI's torch brings CUDA's libraries with it, so the host needs only a driver.
ARG FLAVOUR=cpu
ARG CPU_TORCH_INDEX=https://download.pytorch.org/whl/cpu
ENV PATH=/opt/venv/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_CONSTRAINT=/src/constraints.txt
COPY constraints.txt /src/
RUN python3 -m venv /opt/venv \
 && case "$FLAVOUR" in \
      cpu) pip install ${CPU_TORCH_INDEX:+--index-url "$CPU_TORCH_INDEX"} --no-deps torch ;; \
      cuda) pip install torch ;; \
      *) echo "FLAVOUR should be cpu or cuda" && exit 1 ;; \
    esac
COPY pyproject.toml README.md /src/
COPY rl_service /src/rl_service
COPY tuned_examples /src/tuned_examples
# psycopg2 is for stores whose URI names it.
RUN pip install /src psycopg2-binary

# A Ray head asks cloud metadata addresses who it is, unless its HOME has this file.
RUN useradd --create-home --uid 1000 ray \
 && echo '{}' >/home/ray/ray_bootstrap_config.yaml \
 && echo 'PATH=/opt/venv/bin:$PATH' >/etc/profile.d/venv.sh \
 && install -d -o ray -g ray /results /artifacts
USER 1000
WORKDIR /home/ray
# `ray up` puts the token under the HOME that the image names, or else under /root.
ENV HOME=/home/ray \
    RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_JOB_STOP_WAIT_TIME_S=60 \
    MLFLOW_DISABLE_TELEMETRY=true \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility,graphics
ENTRYPOINT ["tini", "--"]
CMD ["rl-service", "--help"]
