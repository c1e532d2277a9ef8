"""The state that the parts share: the work directory with its corpora, peers and results."""

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from docmcp_lab import Lab, dense
from docmcp_lab.evaluation.queries.files import load_queries
from docmcp_lab.retrieval.index.embeddings import Embedding, load_vectors
from docmcp_lab.retrieval.models.resolver import ENGLISH_MODEL

SCRIPT_DIRECTORY = Path(__file__).resolve().parent
DEBIAN_DOCS = Path("/usr/share/doc")
MANUALS = {
    "git": DEBIAN_DOCS / "git-doc",
    "postgres": DEBIAN_DOCS / "postgresql-doc-15/html",
    "django": DEBIAN_DOCS / "python-django-doc/html",
    "python": DEBIAN_DOCS / "python3.11/html",
}
DOCMCP = Path(sys.executable).with_name("docmcp")


def run_command(*command: object, env: dict[str, str] | None = None) -> str:
    """The command's output. Its failure ends the benchmark."""
    process = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=env)
    if process.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{process.stderr[-3000:]}")
    return process.stdout


def get_embedding(lab: Lab) -> Embedding:
    return Embedding(ENGLISH_MODEL, lab.engine.models.resolver.resolve_revision(ENGLISH_MODEL))


def load_chunk_vectors(lab: Lab, sets: list[str] | None = None) -> np.ndarray:
    return load_vectors(lab.engine.get_retriever(dense(), sets).corpus, get_embedding(lab), "chunks")


@dataclass
class Context:
    directory: Path
    ray_directory: Path
    python: str
    chunk_count: int

    @cached_property
    def model_directory(self) -> Path:
        """The model's original files. Downloading and compiling it happen once, here, and are not timed."""
        lab = Lab(self.directory / "ray")
        lab.engine.models.load_encoder(get_embedding(lab).spec)
        return lab.engine.models.resolver.get_source_directory(ENGLISH_MODEL)

    def get_sources(self, corpus: str) -> dict[str, Path]:
        return MANUALS if corpus == "manuals" else {corpus: MANUALS.get(corpus, self.ray_directory)}

    def add_corpus(self, corpus: str) -> None:
        for name, source in self.get_sources(corpus).items():
            include_flags = ["--include", "*.html"] * (name in MANUALS)
            run_command(
                DOCMCP, "--device=cpu", "--lab", self.directory / corpus, "add", name, source, *include_flags
            )

    def open_lab(self, corpus: str) -> Lab:
        """Built with the real model, unless an earlier part has built it."""
        lab = Lab(self.directory / corpus, device="cpu")
        if len(lab.sets()) < len(self.get_sources(corpus)) or lab.engine.get_unfinished_sets():
            self.add_corpus(corpus)
        return lab

    def load_query_texts(self, corpus: str) -> list[str]:
        source = (
            self.ray_directory
            if corpus == "ray"
            else SCRIPT_DIRECTORY.parents[1] / "eval_sets/django-guides/queries.jsonl"
        )
        return list(dict.fromkeys(query.text for query in load_queries(source)))

    def recreate_directory(self, name: str) -> Path:
        shutil.rmtree(self.directory / name, ignore_errors=True)
        (self.directory / name).mkdir(parents=True)
        return self.directory / name

    @property
    def results(self) -> dict[str, dict]:
        file = self.directory / "results.json"
        return json.loads(file.read_bytes()) if file.exists() else {}

    def record_result(self, work: str, ours: float, unit: str, **comparison: object) -> None:
        """`comparison` is a `rival` with `theirs` and the target ratio `times`, or `under` or `over`."""
        row = {"work": work, "ours": float(ours), "unit": unit, **comparison}
        print(row, flush=True)
        results = self.results | {f"{work} {comparison.get('rival', '')}".strip(): row}
        (self.directory / "results.json").write_text(json.dumps(results, indent=1))
