"""Commands that add, refresh, inspect and remove sets."""

from typing import Any

import click

from docmcp_lab.cli.app import json_option, load_settings, main, open_lab, print_result, set_option

_force_option = click.option(
    "--force", is_flag=True, help="Go on even if a large share of a set would be lost."
)
_cluster_option = click.option("--cluster", metavar="ADDRESS", help="A Dask scheduler to embed on.")


@main.command("init")
@click.argument("directory", metavar="[DIR]", default=".")
@click.option("--fetch", is_flag=True, help="Also download each dependency's manual from its git repository.")
@click.option("--environment", metavar="DIR", help="The Python environment. Default: the project's.")
@json_option
def add_project(directory: str, fetch: bool, environment: str | None, as_json: bool) -> None:
    """Index a project's own documentation and that of its dependencies, at the installed versions."""
    print_result(as_json, open_lab().add_project(directory, fetch=fetch, environment=environment))


@main.command("add")
@click.argument("name")
@click.argument("source", nargs=-1, required=True)
@click.option("--include", multiple=True, metavar="PATTERN", help="Only these paths, in .gitignore syntax.")
@click.option("--exclude", multiple=True, metavar="PATTERN", help="Not these paths.")
@click.option(
    "--deprioritize", multiple=True, metavar="PATTERN", help="Searches skip these paths by default."
)
@click.option("--environment", multiple=True, metavar="DIR", help="Where the package is installed.")
@click.option(
    "--skip-title", "skip_titles", multiple=True, metavar="START", help="Replaces the default list."
)
@click.option("--version", help="The documentation's version, if the source does not say.")
@click.option("--language", metavar="TAG", help="Its language, such as de.")
@click.option("--ditaval", metavar="FILE", help="Filter for a DITA map.")
@click.option("--crawler", type=click.Choice(["builtin", "firecrawl"]), help="Firecrawl runs JavaScript.")
@click.option("--firecrawl-url", metavar="URL", help="A self-hosted Firecrawl.")
@click.option("--max-pages", type=int, help="Where a crawl stops.")
@click.option("--header-env", metavar="VARIABLE", help="Holds 'Header: value' for a private site.")
@_cluster_option
@_force_option
@json_option
def add_set(name: str, source: tuple[str, ...], force: bool, as_json: bool, **options: Any) -> None:
    """Index directories and files, a BEIR data set, a URL or pkg:PACKAGE or npm:PACKAGE as the set NAME."""
    source_options = {option: value for option, value in options.items() if value not in (None, ())}
    print_result(as_json, open_lab().add(name, source, force=force, **source_options))


@main.command("sync")
@click.argument("names", nargs=-1)
@_cluster_option
@_force_option
@json_option
def sync_sets(names: tuple[str, ...], cluster: str | None, force: bool, as_json: bool) -> None:
    """Read the sources again and index what changed."""
    print_result(as_json, open_lab().sync(names, force=force, cluster=cluster))


@main.command("remove")
@click.argument("name")
@json_option
def remove_set(name: str, as_json: bool) -> None:
    """Delete a set and free its space."""
    from docmcp_lab.indexing import publish

    publish.remove_set(load_settings(), name)
    print_result(as_json, {"removed": name}, f"Removed {name}.")


@main.command("status")
@json_option
def show_status(as_json: bool) -> None:
    """Show the sets, their sizes and freshness, the models and the device."""
    print_result(as_json, open_lab().status())


@main.command("audit")
@set_option
@json_option
def audit_sets(sets: tuple[str, ...], as_json: bool) -> None:
    """Show what went wrong in ingestion."""
    print_result(as_json, open_lab().audit(sets))


@main.command("devices")
@click.option("--check", is_flag=True, help="Run the models and FAISS on the GPU, and compare with the CPU.")
@json_option
def show_devices(check: bool, as_json: bool) -> None:
    """Show what torch, FAISS and the CPU runtimes can use."""
    from docmcp_lab.retrieval.models.devices import describe_devices

    if check:
        _run_device_check(as_json)
        return
    devices = describe_devices()
    lines = []
    for name, details in devices.items():
        if not isinstance(details, str):
            details = ", ".join(f"{key}: {value}" for key, value in details.items())
        lines.append(f"{name:12} {details}")
    print_result(as_json, devices, "\n".join(lines))


def _run_device_check(as_json: bool) -> None:
    from docmcp_lab.retrieval.models.device_check import check_devices

    results = check_devices(open_lab(device="cpu").engine.settings)
    lines = [f"{name:9} {'ok' if ok else 'FAILED':7} {message}" for name, (ok, message) in results.items()]
    print_result(as_json, {name: result._asdict() for name, result in results.items()}, "\n".join(lines))
    if not all(result.passed for result in results.values()):
        raise SystemExit(1)
