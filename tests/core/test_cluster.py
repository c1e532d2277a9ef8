import socket

import pytest

from docmcp_lab.core import cluster
from docmcp_lab.core.cluster import map_on_cluster
from docmcp_lab.core.errors import DocmcpError, InputError


def test_a_scheduler_that_does_not_answer_is_named(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(cluster, "CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused_socket.getsockname()[1]}"
        with pytest.raises(InputError, match=f"{address}.*cannot be reached"):
            list(map_on_cluster(address, str, [1]))


@pytest.fixture
def client(tmp_path):
    distributed = pytest.importorskip("distributed")
    options = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with distributed.Client(n_workers=1, processes=False, local_directory=str(tmp_path), **options) as client:
        yield client


def test_a_scheduler_or_worker_without_the_package_is_named(client, monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(InputError, match="not installed on the scheduler, tcp://"):
        list(map_on_cluster(client, str, [1]))


def test_a_cluster_whose_last_worker_exits_times_out(client, monkeypatch):
    def generate_items():
        client.cluster.scale(0)
        client.cluster.sync(client.cluster._correct_state)
        yield 1

    monkeypatch.setattr(cluster, "WORKER_TIMEOUT_SECONDS", 0.2)
    with pytest.raises(DocmcpError, match="no worker for"):
        list(map_on_cluster(client, str, generate_items()))
