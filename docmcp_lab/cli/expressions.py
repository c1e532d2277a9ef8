"""Pipelines written on the command line, in the syntax that they have in Python. No code is executed."""

import ast
import json
from pathlib import Path
from typing import Any

import docmcp_lab
from docmcp_lab.core.errors import DocmcpError, InputError, suggest_names
from docmcp_lab.core.public_names import STAGE_MODULES
from docmcp_lab.retrieval.pipeline import Pipeline

_SHORT_NAMES = {"default": "default_pipeline"}


def parse_pipeline(text: str) -> Pipeline:
    """An expression such as `fuse(bm25(), dense()).top(20) >> rerank()`, or the path of a pipeline.json."""
    try:
        if text.lower().endswith(".json"):
            return Pipeline.from_data(json.loads(Path(text).read_bytes()))
        pipeline = _evaluate_node(ast.parse(text.strip(), mode="eval").body)
        if not isinstance(pipeline, Pipeline):
            raise ValueError("it holds no retriever")
    except DocmcpError:
        raise
    except (SyntaxError, ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise InputError(
            f"{text[:200]!r} is not a pipeline ({error}). Write one such as 'bm25() >> rerank()'."
        ) from None
    return pipeline


def parse_system(text: str) -> Any:
    """A pipeline, or a call of `grep`, `mcp_server` or `trec_run` with literal arguments."""
    if (name := text.partition("(")[0].strip()) not in ("grep", "mcp_server", "trec_run"):
        return parse_pipeline(text)
    try:
        call: Any = ast.parse(text.strip(), mode="eval").body
        settings = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
        return getattr(docmcp_lab, name)(*map(ast.literal_eval, call.args), **settings)
    except DocmcpError:
        raise
    except (SyntaxError, ValueError, TypeError, AttributeError) as error:
        raise InputError(
            f"{text[:200]!r} is not a call of {name}() with literal arguments: {error}."
        ) from None


def _evaluate_node(node: ast.expr) -> Any:
    match node:
        case ast.BinOp(left, ast.RShift(), right):
            return _evaluate_node(left) >> _evaluate_node(right)
        case ast.Call(ast.Attribute(inner, "top"), [depth], []):
            return _evaluate_node(inner).top(ast.literal_eval(depth))
        case ast.Call(ast.Name(name), inputs, keywords):
            settings = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in keywords}
            return _get_stage_factory(name)(*map(_evaluate_node, inputs), **settings)
        case ast.Name(name):
            return _get_stage_factory(name)()
    raise ValueError(f"{ast.unparse(node)} is not a stage")


def _get_stage_factory(name: str) -> Any:
    stage_names = sorted([*STAGE_MODULES, "by_heading", "by_window", "default_pipeline"])
    if (name := _SHORT_NAMES.get(name, name)) not in stage_names:
        raise InputError(
            f"There is no stage {name!r}. Use {', '.join(stage_names)}.{suggest_names(name, stage_names)}"
        )
    return getattr(docmcp_lab, name)
