import os
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def test_the_conda_environment_has_every_dependency_and_one_faiss():
    *from_conda, from_pip = yaml.safe_load((ROOT / "environment.yml").read_text())["dependencies"]
    listed = {*from_conda, *from_pip["pip"]}
    assert [Requirement(name).name for name in set(PROJECT["dependencies"]) - listed] == ["faiss-cpu"]
    assert [Requirement(name).name for name in listed if name.startswith("faiss")] == ["faiss-gpu"]


def test_every_dependency_is_pinned_within_its_range():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pins = {canonicalize_name(name): version for name, version in (line.split("==") for line in lines)}
    for requirement in map(Requirement, PROJECT["dependencies"]):
        assert pins[canonicalize_name(requirement.name)] in requirement.specifier


def test_the_wheel_holds_every_file_of_the_package_and_runs_elsewhere(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    files = [path for path in (ROOT / "docmcp_lab").rglob("*.*") if "__pycache__" not in path.parts]
    assert [path for path in files if not (tmp_path / "site" / path.relative_to(ROOT)).exists()] == []
    code = "import docmcp_lab as lab; print(lab.__file__, lab.default_pipeline())"
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    output = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=environment, text=True)
    assert output.startswith(str(tmp_path / "site"))
