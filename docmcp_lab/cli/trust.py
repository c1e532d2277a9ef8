"""The command that approves a lab from elsewhere."""

import sys

import click

from docmcp_lab.cli.app import json_option, main, print_result
from docmcp_lab.core.errors import NotFoundError


@main.command("trust")
@click.option("--show", "show_only", is_flag=True, help="List what needs approval, and approve nothing.")
@click.option("--revoke", is_flag=True, help="Withdraw every approval of this lab.")
@json_option
@click.pass_obj
def trust_lab(group_options: dict[str, str | None], /, show_only: bool, revoke: bool, as_json: bool) -> None:
    """Let a lab that you did not create run its stages, sync its sources and apply its settings."""
    from docmcp_lab.core.settings import resolve_lab_directory
    from docmcp_lab.core.storage.trust import Trust
    from docmcp_lab.indexing.approval import TrustReview

    directory = resolve_lab_directory(group_options["directory"])
    if revoke:
        Trust(directory).revoke()
        print_result(as_json, {"lab": directory, "revoked": True}, f"{directory} is no longer trusted.")
        return
    review = TrustReview(directory)
    if not review.items and not directory.exists():
        raise NotFoundError(f"There is no lab at {directory}. Name one with --lab.")
    if not as_json:
        print_result(False, review)
    if not show_only:
        if review.items and not as_json and sys.stdin.isatty():
            click.confirm("Trust all of this?", abort=True)
        review.approve()
    if as_json or (review.items and not show_only):
        data = {"lab": directory, "approved": not show_only, "items": review.items}
        print_result(as_json, data, f"Trusted {directory}. Changes from elsewhere will need approval again.")
