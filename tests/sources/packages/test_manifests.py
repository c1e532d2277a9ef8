import pytest

from docmcp_lab.sources.packages.manifests import Manifests

PYPROJECT = """
[project]
name = "shop"
dependencies = ["Flask_Login[x]>=1; os_name == 'nt'", "pot @ git+https://example.org/pot"]
optional-dependencies.all = ["shop[web]", "rich"]
[dependency-groups]
dev = ["pytest", {include-group = "lint"}]
[tool.poetry.group.docs.dependencies]
python = "^3.12"
sphinx = "*"
"""
REQUIREMENTS = """# Pinned.
--index-url https://example.org/simple
httpx==0.27  # HTTP
-r base/common.txt
-r ../outside.txt
-e git+https://example.org/a#egg=kiln
./local
https://example.org/b.zip
c-1.0-py3-none-any.whl
"""
COMPILED = """anyio==4.0 \\
    --hash=sha256:0
    # via httpx
httpx==0.27
    # via
    #   -r requirements.in
    #   other
rich==13  # via shop (pyproject.toml)
"""
CONDA = "dependencies:\n- python=3.12\n- conda-forge::numpy>=2\n- pip\n- pip:\n  - tenacity"


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"pyproject.toml": PYPROJECT}, "pkg:flask-login pkg:pot pkg:rich pkg:pytest pkg:sphinx"),
        (
            {
                "requirements.txt": REQUIREMENTS,
                "base/common.txt": "rich\n-r common.txt",
                "../outside.txt": "no",
            },
            "pkg:httpx pkg:kiln pkg:rich",
        ),
        ({"requirements/dev.txt": COMPILED}, "pkg:httpx pkg:rich"),
        ({"requirements.txt": "rich\r\nhttpx\r\n".encode("utf-16")}, "pkg:rich pkg:httpx"),
        ({"environment.yml": CONDA}, "pkg:numpy pkg:tenacity"),
        (
            {
                "package.json": {
                    "dependencies": {"a": ""},
                    "devDependencies": {"@types/a": "", "@types/b": ""},
                }
            },
            "npm:a npm:@types/b",
        ),
        (
            {
                "pnpm-workspace.yaml": "packages: ['apps/*', '!apps/old']",
                "apps/web/package.json": {"dependencies": {"hono": ""}},
                "apps/old/package.json": {"dependencies": {"express": ""}},
            },
            "npm:hono",
        ),
        ({"package.json": {"workspaces": ["a"]}, "a/package.json": {"dependencies": {"zod": ""}}}, "npm:zod"),
    ],
)
def test_only_direct_dependencies_are_listed(write, files, expected):
    manifests = Manifests(write(files))
    assert [location for location, _ in manifests.dependencies] == expected.split()
    assert not manifests.errors


def test_a_malformed_manifest_does_not_stop_the_others(write):
    files = {
        "pyproject.toml": "[project",
        "package.json": [],
        "environment.yml": "a: [",
        "requirements.txt": "rich",
    }
    manifests = Manifests(write(files))
    assert [location for location, _ in manifests.dependencies] == ["pkg:rich"]
    assert {file.name for file in manifests.errors} == files.keys() - {"requirements.txt"}
