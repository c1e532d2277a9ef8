import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from docmcp_lab import Lab, bm25


@pytest.fixture
def make_lab(tmp_path):
    """A keyword-only lab of {path: Markdown} files, as the set "t"."""

    def build_lab(files):
        for path, text in files.items():
            (tmp_path / "files" / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "files" / path).write_text(text, "utf-8")
        lab = Lab(tmp_path / "keyword-lab")
        lab.pipeline = bm25()
        lab.add("t", tmp_path / "files")
        return lab

    return build_lab


def has_open_object(schema):
    if isinstance(schema, dict):
        is_open = schema.get("type") == "object" and schema.get("additionalProperties") is not False
        return is_open or any(map(has_open_object, schema.values()))
    return False


class ChatHandler(BaseHTTPRequestHandler):
    """Chat completions as OpenAI documents them. `answers` maps a schema name to a reply function."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        response_format, prompt = request["response_format"]["json_schema"], request["messages"][0]["content"]
        self.server.requests.append((response_format["name"], prompt))
        is_refused = response_format["strict"] and has_open_object(response_format["schema"])
        reply = None if is_refused else self.server.answers[response_format["name"]](prompt)
        message = {"role": "assistant", "content": json.dumps(reply)}
        body = {"choices": [{"index": 0, "finish_reason": "stop", "message": message}]}
        self.send_response(400 if reply is None else 200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"error": {"message": "refused"}} if reply is None else body).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def llm():
    with ThreadingHTTPServer(("127.0.0.1", 0), ChatHandler) as server:
        server.requests, server.answers = [], {}
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
