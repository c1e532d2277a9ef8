"""Resolves a model's name to a revision and to the directory of its original files."""

from pathlib import Path

ENGLISH_MODEL = "ibm-granite/granite-embedding-30m-english"
MULTILINGUAL_MODEL = "ibm-granite/granite-embedding-107m-multilingual"
RERANKER_MODEL = "cross-encoder/ms-marco-MiniLM-L6-v2"
LATE_INTERACTION_MODEL = "colbert-ir/colbertv2.0"
LOCAL_LLM = "google/flan-t5-base"
# The default weights and thresholds were fitted to these commits.
DEFAULT_REVISIONS = {
    ENGLISH_MODEL: "9b5b096411652ec1189c68fcfb90d0a82c5b45af",
    MULTILINGUAL_MODEL: "d6cffd338414d6a1c1f5decfad5fec62eebc90d5",
    RERANKER_MODEL: "233902d25c440f23af6f7d6e94d2946bac0bee0a",
    LATE_INTERACTION_MODEL: "c1e84128e85ef755c096a95bdb06b47793b13acf",
    LOCAL_LLM: "7bcac572ce56db69c1ea7c8af255c5d7c9672fc2",
}


def get_directory_stamp(name: str) -> tuple[int, ...]:
    """The modification times in a model's directory: a cheap test for a changed revision."""
    paths = Path(name).expanduser().rglob("*")
    return tuple(path.stat().st_mtime_ns for path in paths if ".git" not in path.parts)


def find_model_directory(name: str) -> Path | None:
    """A default model's name is never a directory, or a cloned project could replace that model."""
    directory = Path(name).expanduser()
    return directory if name not in DEFAULT_REVISIONS and directory.is_dir() else None


class ModelResolver:
    """`directory` has one subdirectory per revision. This resolver, an export's, uses only those."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def resolve_revision(self, name: str, requested_revision: str = "") -> str:
        return requested_revision or DEFAULT_REVISIONS.get(name, "")

    def get_source_directory(self, name: str, revision: str = "") -> Path:
        return self._directory / revision / "original"

    def create_alias(self, name: str, revision: str) -> str:
        return name
