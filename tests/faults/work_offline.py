"""Run in a network namespace without a network, where the kernel counts every attempt to connect."""

import ctypes
import json
import os
import socket
import struct
import sys
from pathlib import Path

from docmcp_lab import Lab, bm25, default_pipeline
from docmcp_lab.deploy.mcp_client import call_tools, get_result_text


def count_network_attempts():
    """By any process or library: packets sent, and connections or packets that found no route."""
    names, values = (line.split() for line in Path("/proc/net/snmp").read_text().splitlines()[:2])
    counts = dict(zip(names, values, strict=True))
    if (ipv6_counters := Path("/proc/net/snmp6")).exists():
        counts |= dict(map(str.split, ipv6_counters.read_text().splitlines()))
    return sum(int(counts.get(ip + name, 0)) for ip in ("", "Ip6") for name in ("OutRequests", "OutNoRoutes"))


docs, queries = sys.argv[1:]
lab = Lab("lab")
lab.add("manual", docs)
report = lab.compare({"bm25": bm25(), "default": default_pipeline()}, queries)
server = [sys.executable, "-m", "docmcp_lab", "--lab", str(Path("lab").resolve()), "serve"]
settings = {"DOCMCP_MODELS": os.environ["DOCMCP_MODELS"], "DOCMCP_MODEL_WAIT": "600"}
(reply,) = call_tools(server, [("search_docs", {"query": "kubernetes"})], settings)
during_work = count_network_attempts()

# The counter must include native code: libc connects to a port of our own.
with socket.create_server(("0.0.0.0", 0)) as listener, socket.socket() as client:
    port, host = listener.getsockname()[1], socket.inet_aton("127.0.0.1")
    address = struct.pack("H", socket.AF_INET) + struct.pack("!H4s8x", port, host)
    ctypes.CDLL(None).connect(client.fileno(), address, len(address))
outcome = {"attempts": during_work, "control": count_network_attempts(), "compared": list(report.table.index)}
print(json.dumps(outcome | {"reply": get_result_text(reply), "meta": reply.meta}))
