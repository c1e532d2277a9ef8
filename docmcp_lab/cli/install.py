"""The command that connects a client."""

import sys
from pathlib import Path

import click

from docmcp_lab.cli.app import json_option, load_settings, main, print_result
from docmcp_lab.deploy import installation


@main.command("install")
@click.argument("client", type=click.Choice(list(installation.CLIENTS), case_sensitive=False))
@click.option("--export", metavar="DIR", type=Path, help="Serve this export. Default: the lab itself.")
@click.option(
    "--scope",
    type=click.Choice(["user", "project"]),
    default="user",
    show_default=True,
    help="For all your projects, or for the one in the working directory.",
)
@click.option("--name", help="The server's name. Default: made from the sets' names and the directory.")
@click.option("--print", "print_only", is_flag=True, help="Print the configuration and change nothing.")
@click.option(
    "--instructions/--no-instructions",
    default=None,
    help="Tell the agent when to search, in AGENTS.md or CLAUDE.md. Default: ask, or update the block.",
)
@click.option("--remove-instructions", is_flag=True, help="Only remove that block.")
@json_option
def install_server(
    client: str,
    export: Path | None,
    scope: str,
    name: str | None,
    print_only: bool,
    instructions: bool | None,
    remove_instructions: bool,
    as_json: bool,
) -> None:
    """Add the server to a client's configuration, keeping all that is there."""
    from docmcp_lab.core.storage.store import Store
    from docmcp_lab.deploy import agent_instructions

    title, file_name = installation.CLIENTS[client].title, installation.CLIENTS[client].instructions_file
    if not file_name and (instructions or remove_instructions):
        raise click.UsageError(f"{title} reads no instructions file.")
    instructions_path = agent_instructions.get_instructions_path(file_name)
    if remove_instructions:
        changed = not print_only and agent_instructions.write_block(instructions_path, "")
        text = (
            f"Removed the block from {instructions_path}."
            if changed
            else f"{instructions_path} is unchanged."
        )
        return print_result(as_json, {"file": instructions_path, "changed": changed}, text)

    if export:
        directory = export.expanduser()
        default_name, command = (
            installation.read_export_name(directory),
            installation.build_export_command(directory),
        )
    else:
        directory = load_settings().lab
        default_name = installation.generate_server_name(Store(directory).resolve_scope(), directory)
        command = installation.build_live_command(directory)
    path, force_name = installation.get_config_path(client, scope), name is not None
    name = default_name if name is None else name
    block = agent_instructions.format_block(Store(directory, frozen=bool(export)).list_sets())
    result = {"client": client, "file": path, "name": name, "command": command, "changed": False}
    if print_only:
        config = installation.format_config(client, path, name, command)
        click.echo(f"For {path}:", err=True)
        if instructions:
            return print_result(
                as_json, result | {"config": config, "block": block}, f"{config}\n{block}".rstrip()
            )
        return print_result(as_json, result | {"config": config}, config.rstrip())

    name, changed = installation.install_server(client, path, name, command, force_name=force_name)
    approve = " and approve the project's server" if scope == "project" else ""
    lines = [
        f"Wrote {name} to {path}. Restart {title}{approve} to use it."
        if changed
        else f"{name} is already in {path}."
    ]
    if instructions is None and file_name:
        instructions = agent_instructions.has_block(instructions_path)
        offer = f"Agents often ignore a tool unless {instructions_path} says when to call it."
        if not instructions and sys.stdin.isatty() and not as_json:
            instructions = click.confirm(f"{block}\n{offer} Add this block?", err=True)
        elif not instructions:
            lines.append(f"{offer} Repeat this command with --instructions to add a short block.")
    if instructions and agent_instructions.write_block(instructions_path, block):
        lines.append(f"Wrote the search instructions to {instructions_path}.")
    result |= {"name": name, "changed": changed, "instructions": instructions_path if instructions else None}
    return print_result(as_json, result, "\n".join(lines))
