"""Copies the data files of users' stages into an export, whose server runs in the export directory."""

import os
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from docmcp_lab.core.errors import ExportError
from docmcp_lab.retrieval.pipeline import Pipeline
from docmcp_lab.retrieval.retriever import Retriever

# Source path -> path relative to the export directory.
type Destinations = Mapping[Path, Path]


def assign_destinations(files: Iterable[str], excluded_directories: Iterable[Path]) -> Destinations:
    """A path in the working directory keeps its relative path. Any other goes into `data`."""
    destinations, working_directory = {}, Path.cwd().resolve()
    for path in map(Path, files):
        if not path.exists():
            raise ExportError(f"The data file {path} does not exist. Correct files= (--file).")
        if any(directory.is_relative_to(path) for directory in excluded_directories):
            raise ExportError(f"{path} contains the lab or the export. Pass only the stage's data files.")
        is_local = path.is_relative_to(working_directory)
        destinations[path] = path.relative_to(working_directory) if is_local else Path("data", path.name)
    return destinations


def validate_dependencies(retrievers: Iterable[Retriever], destinations: Destinations) -> None:
    """Raise ExportError if a stage has read a file that the export would lack."""
    for retriever in retrievers:
        dependencies = retriever.stage.dependencies
        for path in sorted(dependencies.data_paths if dependencies else ()):
            # Libraries refill their caches, and keys are never exported.
            is_exempt = path.is_relative_to(user_cache_path().resolve()) or path.name == ".env"
            if path.exists() and not is_exempt and not _find_destination(path, destinations):
                raise ExportError(
                    f"The stage {retriever.pipeline.name} reads {path}, which the export would lack. "
                    f"Include it with files=[{str(path)!r}] (--file)."
                )


def copy_data_files(destinations: Destinations, output_directory: Path) -> None:
    def copy_file(source: str | Path, target: str | Path) -> None:
        if Path(target).exists():
            raise ExportError(
                f"The export already has a {Path(target).relative_to(output_directory)}. Rename {source}."
            )
        Path(target).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)

    for source, destination in destinations.items():
        if source.is_dir():
            ignore = shutil.ignore_patterns(".env", ".git", "__pycache__")
            shutil.copytree(
                source,
                output_directory / destination,
                ignore=ignore,
                copy_function=copy_file,
                dirs_exist_ok=True,
            )
        elif not any(parent in destinations for parent in source.parents):
            copy_file(source, output_directory / destination)


def relocate_settings(pipeline: Pipeline, destinations: Destinations) -> Pipeline:
    """Replace each setting of a user's stage that names a copied file with the path of its copy."""

    def relocate_value(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(relocate_value, value))
        if isinstance(value, dict):
            return {key: relocate_value(item) for key, item in value.items()}
        is_path = isinstance(value, str) and os.path.exists(os.path.expanduser(value))  # noqa: PTH110, PTH111
        destination = is_path and _find_destination(Path(value).expanduser().resolve(), destinations)
        return destination.as_posix() if destination else value

    settings = pipeline.settings if pipeline.definition.built_in else relocate_value(dict(pipeline.settings))
    inputs = tuple(relocate_settings(input_pipeline, destinations) for input_pipeline in pipeline.inputs)
    return replace(pipeline, settings=settings, inputs=inputs)


def _find_destination(path: Path, destinations: Destinations) -> Path | None:
    """The outermost copied directory decides, as it does in `copy_data_files`."""
    source = next((source for source in reversed((path, *path.parents)) if source in destinations), None)
    return source and destinations[source] / path.relative_to(source)
