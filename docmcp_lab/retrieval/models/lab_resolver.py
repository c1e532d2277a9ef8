"""Resolves the name of a model that may not be in the models directory yet."""

import json
from pathlib import Path

from docmcp_lab.core.errors import ModelError
from docmcp_lab.core.hashing import compute_digest
from docmcp_lab.core.storage.files import write_atomically
from docmcp_lab.retrieval.models.prompts import infer_family_prompts
from docmcp_lab.retrieval.models.resolver import ModelResolver, find_model_directory


class LabModelResolver(ModelResolver):
    """Also finds local directories and downloads from the hub."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self._names_by_alias: dict[str, str] = {}

    def resolve_revision(self, name: str, requested_revision: str = "") -> str:
        """The commit of a hub model, or the hash of a directory. The hub is queried only once per name."""
        requested_revision = super().resolve_revision(name, requested_revision)
        if requested_revision.isalnum() and (self._directory / requested_revision).is_dir():
            return requested_revision
        # A compiled model does not need its download, which may have been deleted since.
        download = self._find_download(name, requested_revision)
        if download and (self._directory / download.name).is_dir():
            return download.name
        return self._locate_model(name, requested_revision)[0]

    def get_source_directory(self, name: str, revision: str = "") -> Path:
        """The directory with the model's original files, which are downloaded if necessary."""
        return self._locate_model(name, self.resolve_revision(name, revision))[1]

    def create_alias(self, name: str, revision: str) -> str:
        """A name for the model that contains no local path, and that this resolver accepts from now on."""
        if not (directory := find_model_directory(name)):
            return name
        alias = f"{directory.resolve().name}@{revision[:8]}"
        self._names_by_alias[alias] = name
        return alias

    def _locate_model(self, name: str, requested_revision: str) -> tuple[str, Path]:
        from docmcp_lab.retrieval.models import hub

        if directory := find_model_directory(self._names_by_alias.get(name, name)):
            revision = files_digest = hub.compute_directory_revision(directory)
            # A directory's name can decide the prompts, so identical files may still give different vectors.
            if prompts := infer_family_prompts(name, directory):
                revision = compute_digest(files_digest, prompts)
            if requested_revision not in ("", revision, files_digest):
                raise ModelError(f"The model in {directory} has changed since it was pinned. Omit revision=.")
            return revision, directory.resolve()
        if (download := self._find_download(name, requested_revision)) and download.is_dir():
            return download.name, download
        download = hub.download_model(name, requested_revision)
        for revision in (requested_revision, download.name):
            write_atomically(self._get_record_path(name, revision), json.dumps(str(download)))
        return download.name, download

    def _find_download(self, name: str, revision: str) -> Path | None:
        """The recorded download of a hub model, unless `name` is now a local directory."""
        try:
            download = Path(json.loads(self._get_record_path(name, revision).read_bytes()))
        except FileNotFoundError, ValueError:
            return None
        return None if find_model_directory(name) else download

    def _get_record_path(self, name: str, revision: str) -> Path:
        return self._directory / "names" / compute_digest(name, revision)
