"""Copies into an export the modules of this package that its pipelines and tools can import."""

import ast
import py_compile
import shutil
import sys
from collections.abc import Collection, Iterable, Iterator
from importlib import import_module
from pathlib import Path

from docmcp_lab.retrieval.pipeline import Pipeline
from docmcp_lab.retrieval.text.chunkers import by_heading
from docmcp_lab.serving.server import DISCOVERY, OPTIONAL_TOOL_PACKAGES

SERVER_TEMPLATE = Path(__file__).with_name("exported_server.py")
_PACKAGE = "docmcp_lab"
_SOURCE_ROOT = Path(__file__).parents[2]
# An export does not sync, compile models or render hits, so it never executes the lazy imports of these.
_LAB_MODULES = (
    "indexing",
    "retrieval.models.lab_resolver",
    "retrieval.models.runtimes.compiler",
    "retrieval.passages.rendering",
    "serving.lab_searcher",
)
# Nor those of these, if it only runs built-in stages with compiled models over the indexes that it contains.
_EXTENDED_MODULES = (
    "core.storage.cache",
    "core.storage.files",
    "core.storage.trust",
    "core.text.near_duplicates",
    "retrieval.execution.result_cache",
    "retrieval.index.building",
    "retrieval.models",
    "retrieval.stages.retrievers.defined_names",
    "retrieval.text.splitting",
    "retrieval.user_chunker",
    "retrieval.user_code",
)


def write_runtime(directory: Path, pipelines: Iterable[Pipeline], tools: Collection[str]) -> None:
    module_paths = find_runtime_modules(pipelines, tools)
    packages = {path.parent for path in module_paths}
    data_paths = [path for package in packages for path in package.glob("[!.]*.*") if path.suffix != ".py"]
    for source_path in (*module_paths, *data_paths):
        relative_path = source_path.relative_to(_SOURCE_ROOT)
        target = directory / relative_path
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source_path, target)
        if target.suffix == ".py":
            # A read-only server cannot cache bytecode. Hashes, unlike modification times, survive a copy.
            by_hash = py_compile.PycInvalidationMode.CHECKED_HASH
            # Explicit, because the default path follows PYTHONPYCACHEPREFIX.
            bytecode_path = (
                target.parent / "__pycache__" / f"{target.stem}.{sys.implementation.cache_tag}.pyc"
            )
            py_compile.compile(str(target), str(bytecode_path), str(relative_path), invalidation_mode=by_hash)


def find_runtime_modules(pipelines: Iterable[Pipeline], tools: Collection[str]) -> set[Path]:
    """Return the source files reachable through imports from server.py and the stages of `pipelines`."""
    stages = [stage for pipeline in pipelines for stage in pipeline.walk()]
    modules = [stage.definition.prepare.__module__ for stage in stages if stage.definition.built_in]
    user_sources = [source for stage in stages for source in stage.sources]
    modules += (module for source in user_sources for module in _find_stage_imports(source))
    is_extended = user_sources or DISCOVERY in tools or not all(map(_needs_only_base_modules, stages))
    return _follow_imports(modules, tools, _LAB_MODULES if is_extended else _LAB_MODULES + _EXTENDED_MODULES)


def find_tool_modules(tools: Collection[str]) -> set[Path]:
    """Return the source files that only `tools` import."""
    return _follow_imports([], tools, _LAB_MODULES) - _follow_imports([], (), _LAB_MODULES)


def _needs_only_base_modules(stage: Pipeline) -> bool:
    model = stage.traits.model
    is_compiled = not model or (model.runtime == "compiled" and model.kind in ("embedding", "reranker"))
    # The hits of a search service use the default chunker, so an export with another may build its indexes.
    return is_compiled and not stage.traits.needs_service and stage.chunker in (None, by_heading())


def _follow_imports(
    modules: Iterable[str], tools: Collection[str], unused_modules: Iterable[str]
) -> set[Path]:
    unused_tools = [package for tool, package in OPTIONAL_TOOL_PACKAGES.items() if tool not in tools]
    skipped = (*(f"{_PACKAGE}.{module}" for module in unused_modules), *unused_tools)
    pending = [*modules, *_find_imports(ast.parse(SERVER_TEMPLATE.read_bytes()), skipped)]
    paths: set[Path] = set()
    while pending:
        module = pending.pop()
        if module.partition(".")[0] != _PACKAGE:
            continue
        pending.append(module.rpartition(".")[0])
        stem = _SOURCE_ROOT.joinpath(*module.split("."))
        for path in (stem.with_suffix(".py"), stem / "__init__.py"):
            if path not in paths and path.is_file():
                paths.add(path)
                pending += _find_imports(ast.parse(path.read_bytes()), skipped)
    return paths


def _find_imports(node: ast.AST, skipped: tuple[str, ...], *, is_lazy: bool = False) -> Iterator[str]:
    """Yield the dotted names that `node` imports at run time, except lazy imports of `skipped` modules."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
        names = (prefix + alias.name for alias in node.names)
        yield from (name for name in names if not (is_lazy and name.startswith(skipped)))
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        is_lazy = is_lazy or isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        for child in ast.iter_child_nodes(node):
            if not isinstance(child, ast.expr):
                yield from _find_imports(child, skipped, is_lazy=is_lazy)


def _find_stage_imports(source: str) -> Iterator[str]:
    """Also resolves public names such as `docmcp_lab.Ranking`, which the package imports on first use."""
    tree = ast.parse(source)
    imports = list(_find_imports(tree, ()))
    names = {name.removeprefix(f"{_PACKAGE}.") for name in imports}
    if _PACKAGE in imports:
        names.update(node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute))
    yield from imports
    package = import_module(_PACKAGE)
    for name in names.intersection(package.__all__):
        yield getattr(getattr(package, name), "__module__", "")
