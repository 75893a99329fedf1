# docker build -f cluster/Dockerfile -t my-registry/textprep .
FROM python:3.11-slim
# KubeRay's health probes may call wget.
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md requirements/dev.txt /src/
COPY textprep /src/textprep
COPY jobs /src/jobs
RUN pip install --no-cache-dir --constraint /src/dev.txt "/src[s3,cluster]"

RUN useradd --create-home textprep
USER textprep
WORKDIR /app
COPY jobs /app/jobs
CMD ["textprep", "--help"]
