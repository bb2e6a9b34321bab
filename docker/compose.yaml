# A head, workers, and MLflow on PostgreSQL. Keep the two secrets: the database remembers its password.
#   export RAY_AUTH_TOKEN=$(openssl rand -hex 32) POSTGRES_PASSWORD=$(openssl rand -hex 16)
#   docker compose -f docker/compose.yaml up --build --detach
name: rl-service

x-image: &image
  image: rl-service:cpu
  build: {context: .., dockerfile: docker/Dockerfile}
  restart: unless-stopped

x-node: &node
  <<: *image
  shm_size: 2gb
  volumes: ["results:/results"]
  environment:
    RAY_AUTH_MODE: token
    RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?set it to a long random text}
    RL_SERVICE_OUTPUT: /results
    MLFLOW_TRACKING_URI: http://mlflow:5000

services:
  head:
    <<: *node
    command: ray start --head --block --num-cpus=0 --port=6379 --dashboard-host=0.0.0.0
    ports: ["127.0.0.1:8265:8265"]
    depends_on: [mlflow]

  worker:
    <<: *node
    command: ray start --block --address=head:6379 --num-cpus=${WORKER_CPUS:-1}
    deploy:
      replicas: ${WORKERS:-2}
    depends_on: [head]

  mlflow:
    <<: *image
    command: mlflow server --host 0.0.0.0 --port 5000 --workers 2 --artifacts-destination /artifacts
    ports: ["127.0.0.1:5000:5000"]
    volumes: ["artifacts:/artifacts"]
    environment:
      MLFLOW_BACKEND_STORE_URI: postgresql://mlflow:${POSTGRES_PASSWORD:?set it to random letters and digits}@postgres/mlflow
      # MLflow rejects any host name that is not listed, port included.
      MLFLOW_SERVER_ALLOWED_HOSTS: mlflow:5000,localhost:5000,127.0.0.1:5000
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    depends_on:
      postgres: {condition: service_healthy}

  postgres:
    image: postgres:15
    restart: unless-stopped
    volumes: ["database:/var/lib/postgresql/data"]
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to random letters and digits}
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, mlflow]
      interval: 2s
      retries: 30

volumes:
  results:
  artifacts:
  database:
