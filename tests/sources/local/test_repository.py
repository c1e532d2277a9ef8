import base64
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from docmcp_lab.core.errors import InputError, SourceError
from docmcp_lab.sources.locations import GitLocation
from docmcp_lab.sources.source import make_source
from tests.fixtures.sources import run_git


@pytest.fixture
def commit(write):
    """Commits files to the branch main of the repository `pump.git`, and returns the commit's hash."""
    run_git(write({"README.md": "Pump"}, "pump.git"), "init", "-q", "-b", "main")

    def commit_files(files):
        repository = write(files, "pump.git")
        run_git(repository, "add", ".")
        run_git(repository, "commit", "-qm", "Edit")
        return run_git(repository, "rev-parse", "HEAD")

    return commit_files


@pytest.fixture
def repository(tmp_path, commit):
    commit({"docs/a.md": "# One", "src/big.md": "Unrelated", "package.json": {"name": "pump"}})
    run_git(tmp_path / "pump.git", "config", "uploadpack.allowFilter", "true")
    run_git(tmp_path / "pump.git", "tag", "-am", "Release", "v1.0")
    return tmp_path / "pump.git"


@pytest.fixture
def private_host(repository):
    """Serves the repository on loopback through git's own CGI program, behind basic authentication."""

    class Handler(BaseHTTPRequestHandler):
        def handle_request(self):
            if self.headers["Authorization"] != f"Basic {base64.b64encode(b'me:s3cret').decode()}":
                return self.send_error(401)
            path, _, query = self.path.partition("?")
            variables = {
                "GIT_PROJECT_ROOT": str(repository.parent),
                "GIT_HTTP_EXPORT_ALL": "1",
                "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
                "PATH_INFO": path,
                "QUERY_STRING": query,
                "REQUEST_METHOD": self.command,
                "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            }
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            output = subprocess.check_output(["git", "http-backend"], input=body, env=os.environ | variables)
            return self.wfile.write(b"HTTP/1.0 200 OK\r\n" + output)

        do_GET = do_POST = handle_request

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_branch_is_followed_with_a_shallow_and_sparse_fetch(repository, commit, sync, store):
    location = f"git+{repository.as_uri()}@main#subdirectory=docs"
    first_version = sync(location).version
    second_commit = commit({"docs/b c.md": "# Two"})
    report = sync(location)
    assert (report.added, report.pages) == (("b c.md",), 2)
    assert (report.previous_version, report.version) == (first_version, f"main@{second_commit[:12]}")
    assert store.get_page("docs/b c.md").url.endswith(f"@{second_commit}/docs/b%20c.md")
    assert store.list_sets()[0].about.title == "pump"
    checkout = store.directory / "reader-caches/docs/checkout"
    assert run_git(checkout, "rev-list", "--count", "HEAD") == "1"
    assert "?" in run_git(checkout, "rev-list", "--objects", "--missing=print", "HEAD")
    assert not (checkout / "src").exists()


def test_a_tag_is_fetched_once_and_another_ref_replaces_it(repository, commit, sync, tmp_path):
    second_commit = commit({"docs/a.md": "# Two"})
    location = f"git+{repository.as_uri()}@REF#subdirectory=docs"
    assert sync(location.replace("REF", "v1.0")).version == "v1.0"
    moved = repository.rename(tmp_path / "offline")
    assert sync(location.replace("REF", "v1.0")).unchanged == 1
    moved.rename(repository)
    assert str(sync(location.replace("REF", second_commit))).endswith(
        f"(1 changed), version v1.0 -> {second_commit[:12]}"
    )


def test_credentials_are_used_but_neither_stored_nor_shown(private_host, repository, sync, store):
    location = f"git+http://me:s3cret@{private_host}/pump.git#subdirectory=docs"
    report = sync(location)
    commit = run_git(repository, "rev-parse", "HEAD")
    assert store.get_page("docs/a.md").url == f"http://{private_host}/pump/blob/{commit}/docs/a.md"
    stored_bytes = b"".join(file.read_bytes() for file in store.directory.rglob("*") if file.is_file())
    assert b"s3cret" not in stored_bytes
    assert base64.b64encode(b"me:s3cret") not in stored_bytes
    with pytest.raises(SourceError, match="credential helper") as error:
        sync(location.replace("me:", "other:"))
    assert "s3cret" not in f"{report} {error.value} {make_source(location)}"


@pytest.mark.parametrize(
    ("suffix", "message"),
    [
        ("@v9", "couldn't find remote ref v9"),
        ("#subdirectory=doc", "are docs, src"),
        ("#subdirectory=link", "no subdirectory"),
    ],
)
def test_a_missing_ref_or_subdirectory_is_named(repository, commit, write, sync, suffix, message):
    (repository / "link").symlink_to(write({"secret.md": "Secret"}, "outside"))
    commit({})
    with pytest.raises(SourceError, match=message):
        sync(f"git+{repository.as_uri()}{suffix}")


def test_a_location_keeps_its_ssh_user_and_a_ref_with_slashes():
    location = GitLocation.parse("git+ssh://git@host.example/org/pump.git@release/2.x#subdirectory=./docs/")
    assert location == GitLocation("ssh://git@host.example/org/pump.git", "release/2.x", "docs")


@pytest.mark.parametrize(
    "location",
    ["git+ext::x", "git+https://me:s3cret@host.example/a@--upload-pack=x", "git+file:///a#subdirectory=../b"],
)
def test_malformed_locations_are_refused(location):
    with pytest.raises(InputError) as error:
        make_source(location)
    assert "s3cret" not in str(error.value)
