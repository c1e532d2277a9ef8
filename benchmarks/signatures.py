"""Compare the signatures on `pkg:` pages with `inspect.signature`. Unlike the reader, this imports packages.

python benchmarks/signatures.py [--verbose] [PACKAGE ...]
"""

import argparse
import ast
import inspect
import pkgutil
import re
import sys
import tempfile
import warnings
from collections import Counter
from inspect import Parameter
from pathlib import Path

from docmcp_lab.core.records import Page
from docmcp_lab.sources.packages.python.reader import read_python_package
from docmcp_lab.sources.python_environment import PythonEnvironment

PACKAGES = ("pydantic", "numpy", "typer", "httpx")
VARIADIC_KINDS = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
AGREEING_OUTCOMES = ("identical", "more specific")
LITERAL_TYPES = (bool, int, float, str, bytes, type(None))


def get_runtime_parameters(path: str) -> list[Parameter] | None:
    """Return None unless `path` is a function or class that tells `inspect` more than `*args, **kwargs`."""
    try:
        owner_path, _, name = path.rpartition(".")
        owner = pkgutil.resolve_name(owner_path)
        target = getattr(owner, name)
        is_descriptor = inspect.ismethoddescriptor(target) and not callable(target)
        if is_descriptor or not (inspect.isroutine(target) or inspect.isclass(target)):
            return None
        parameters = list(inspect.signature(target).parameters.values())
    except Exception:
        return None
    if inspect.isclass(owner) and not inspect.isclass(target):
        is_unbound = inspect.isfunction(target) or inspect.ismethoddescriptor(target)
        is_static = isinstance(inspect.getattr_static(owner, name, None), staticmethod)
        if is_unbound and not is_static and parameters and parameters[0].kind not in VARIADIC_KINDS:
            del parameters[0]
    return None if parameters and all(p.kind in VARIADIC_KINDS for p in parameters) else parameters


def parse_page_signatures(path: str, markdown: str) -> list[list[Parameter]]:
    """Parse the signatures in the page's first code block and its list of further overloads."""
    blocks = re.findall(r"(?ms)^```+python\n(.*?)\n```", markdown)[:1]
    blocks += re.findall(r"(?ms)^## More overloads\n\n```+python\n(.*?)\n```", markdown)
    pattern = rf"(?m)^(?:class|def|async def) {path.rpartition('.')[2]}(\(.*?)?(?:  # \w+ of .*)?$"
    calls = re.findall(pattern, "\n".join(blocks))
    return [parse_parameters(ast.parse(f"def f{call or '()'}: ...").body[0].args) for call in calls]


def parse_parameters(arguments: ast.arguments) -> list[Parameter]:
    positional = [(argument, Parameter.POSITIONAL_ONLY) for argument in arguments.posonlyargs]
    positional += [(argument, Parameter.POSITIONAL_OR_KEYWORD) for argument in arguments.args]
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults
    rows = [(*row, default) for row, default in zip(positional, defaults, strict=True)]
    rows.append((arguments.vararg, Parameter.VAR_POSITIONAL, None))
    keywords = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    rows += [(argument, Parameter.KEYWORD_ONLY, default) for argument, default in keywords]
    rows.append((arguments.kwarg, Parameter.VAR_KEYWORD, None))
    return [Parameter(node.arg, kind, default=value or Parameter.empty) for node, kind, value in rows if node]


def find_difference(expected: list[Parameter], actual: list[Parameter]) -> str:
    """Callers never write the name of a variadic or positional-only parameter, so it is not compared."""
    if len(expected) != len(actual):
        return "parameter count"
    for runtime, shown in zip(expected, actual, strict=True):
        if runtime.kind != shown.kind:
            return "parameter kind"
        if runtime.name != shown.name and runtime.kind not in (*VARIADIC_KINDS, Parameter.POSITIONAL_ONLY):
            return "parameter name"
        if (runtime.default is Parameter.empty) != (shown.default is Parameter.empty):
            return "required or optional"
        value = shown.default.value if isinstance(shown.default, ast.Constant) else ...
        if value is not ... and isinstance(runtime.default, LITERAL_TYPES) and value != runtime.default:
            return "default value"
    return ""


def is_more_specific(expected: list[Parameter], actual: list[Parameter]) -> bool:
    """Whether the page has the same named parameters, and spells out what `*args` or `**kwargs` accept."""
    named = [parameter for parameter in expected if parameter.kind not in VARIADIC_KINDS]
    return len(named) < len(expected) and not find_difference(named, actual[: len(named)])


def classify_page(page: Page, expected: list[Parameter]) -> str:
    """A page is identical if one of its signatures is."""
    signatures = parse_page_signatures(page.path, page.markdown)
    differences = [find_difference(expected, actual) for actual in signatures] or ["no signature"]
    if not all(differences):
        return "identical"
    if any(is_more_specific(expected, actual) for actual in signatures):
        return "more specific"
    names_base = re.search(r"(?m)^class \w+  # subclass of ", page.markdown)
    return "names only the base class" if names_base else differences[0]


def compare_package(package: str, verbose: bool) -> Counter[str]:
    with tempfile.TemporaryDirectory() as directory:
        pages = read_python_package(package, PythonEnvironment([sys.prefix]), Path(directory)).pages
    outcomes: Counter[str] = Counter()
    for page in pages:
        if (expected := get_runtime_parameters(page.path)) is None:
            continue
        outcome = classify_page(page, expected)
        outcomes[outcome] += 1
        if verbose and outcome not in AGREEING_OUTCOMES:
            runtime = ", ".join(str(parameter.replace(annotation=Parameter.empty)) for parameter in expected)
            print(f"  {page.path} ({page.url}): {outcome}. At run time: {runtime[:120]}")
    return outcomes


def print_outcomes(name: str, outcomes: Counter[str]) -> None:
    share = sum(outcomes[outcome] for outcome in AGREEING_OUTCOMES) / outcomes.total()
    counts = ", ".join(f"{outcome} {count:,}" for outcome, count in outcomes.most_common())
    print(f"{name}: {share:.1%} of {outcomes.total():,} agree. {counts}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("packages", nargs="*", default=PACKAGES)
    parser.add_argument("--verbose", action="store_true", help="List each page that differs.")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    totals: Counter[str] = Counter()
    for package_name in options.packages:
        print_outcomes(package_name, counts := compare_package(package_name, options.verbose))
        totals += counts
    print_outcomes("all", totals)
