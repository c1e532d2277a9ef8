import json
import os
import re
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import yaml

from docmcp_lab.deploy.containers import PORT, write_container_files


@pytest.fixture
def directory(tmp_path):
    write_container_files(tmp_path, "My_Docs")
    return tmp_path


@pytest.mark.parametrize(("file_name", "has_gpu"), [("compose.yaml", False), ("compose.cuda.yaml", True)])
def test_a_service_is_private_and_unprivileged(directory, file_name, has_gpu):
    service = yaml.safe_load((directory / file_name).read_text())["services"]["docs"]
    dockerfile = (directory / service["build"]["dockerfile"]).read_text()
    assert service["environment"]["DOCMCP_TOKEN"].startswith("${DOCMCP_TOKEN:?")
    assert "127.0.0.1" in service["ports"][0] and "USER 10001" in dockerfile
    assert ("deploy" in service) == ('"--device", "auto"' in dockerfile) == has_gpu
    assert "**/.env" in (directory / ".dockerignore").read_text().split()


@pytest.mark.parametrize(("status", "exit_code"), [(200, 0), (503, 1)])
def test_the_health_check_follows_the_servers_answer(directory, status, exit_code):
    class HealthHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status if self.path == "/healthz" else 404)
            self.end_headers()

    command = json.loads(re.search(r"HEALTHCHECK.*\n +CMD (.*)", (directory / "Dockerfile").read_text())[1])
    with HTTPServer(("127.0.0.1", 0), HealthHandler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        arguments = [word.replace(str(PORT), str(server.server_port)) for word in command[1:]]
        assert subprocess.run([sys.executable, *arguments]).returncode == exit_code


@pytest.mark.skipif(not shutil.which("docker-compose"), reason="no docker-compose on PATH")
@pytest.mark.parametrize("file_name", ["compose.yaml", "compose.cuda.yaml"])
def test_compose_accepts_the_file_only_with_a_token(directory, file_name):
    def run_compose_config(token):
        command = ["docker-compose", "-f", directory / file_name, "config", "--format", "json"]
        return subprocess.run(command, env=os.environ | {"DOCMCP_TOKEN": token}, capture_output=True)

    assert b"DOCMCP_TOKEN" in run_compose_config("").stderr
    assert (
        json.loads(run_compose_config("secret").stdout)["services"]["docs"]["ports"][0]["host_ip"]
        == "127.0.0.1"
    )
