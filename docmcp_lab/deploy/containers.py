"""The files that run an export in a container."""

import sys
from pathlib import Path

from docmcp_lab.core.storage.files import write_atomically

PORT = 8765

_DOCKERFILE = """\
FROM python:{python}-slim
ENV PYTHONUNBUFFERED=1 PYTHONDONTWRITEBYTECODE=1 PIP_NO_CACHE_DIR=1 HOME=/tmp
WORKDIR /app
COPY requirements.txt .
RUN pip install -r requirements.txt
COPY --chown=10001:10001 . .
USER 10001:10001
EXPOSE {port}
HEALTHCHECK --interval=30s --timeout=5s --start-period=30s \\
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', {port}); \
c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"]
# The server refuses to start on this address unless DOCMCP_TOKEN is set.
CMD ["python", "server.py", "--http", "--host", "0.0.0.0", "--port", "{port}", "--device", "{device_option}"]
"""
_COMPOSE = """\
name: {name}
services:
  docs:
    image: {name}:{device}
    build:
      context: .
      dockerfile: Dockerfile{suffix}
    environment:
      DOCMCP_TOKEN: ${{DOCMCP_TOKEN:?set it to a long random secret}}
      DOCMCP_ALLOWED_HOSTS: ${{DOCMCP_ALLOWED_HOSTS:-}}
    ports:
      - "${{DOCMCP_PUBLISH:-127.0.0.1:{port}}}:{port}"
    init: true
    restart: unless-stopped
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
"""
_COMPOSE_GPU = """\
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}
"""
# Exclude secrets and the search log from the image.
_DOCKERIGNORE = "**/.env\n**/.env.*\n**/searches.*\n.git\n.venv\n"


def write_container_files(directory: Path, name: str) -> None:
    """Write a Dockerfile and a Compose file for the CPU, and a pair for CUDA, into `directory`.

    The image has the running Python's version, for which the requirements are pinned.
    """
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    name = name.lower().replace("_", "-").strip("-") or "docs"
    files = {".dockerignore": _DOCKERIGNORE}
    # --device is "auto" because "cuda" requires torch, which most exports do not install.
    for device, device_option, suffix, gpu_section in (
        ("cpu", "cpu", "", ""),
        ("cuda", "auto", ".cuda", _COMPOSE_GPU),
    ):
        values = {"name": name, "device": device, "suffix": suffix, "port": PORT}
        files[f"Dockerfile{suffix}"] = _DOCKERFILE.format(
            python=python, device_option=device_option, **values
        )
        files[f"compose{suffix}.yaml"] = _COMPOSE.format(**values) + gpu_section
    for file_name, text in files.items():
        write_atomically(directory / file_name, text)
