"""The `docmcp` command group and what its commands share."""

import json
import logging
import re
import sys
from dataclasses import asdict, is_dataclass
from typing import TYPE_CHECKING, Any

import click

from docmcp_lab.core.errors import DocmcpError
from docmcp_lab.core.process import raise_gc_threshold
from docmcp_lab.core.version import __version__

if TYPE_CHECKING:
    from docmcp_lab.core.settings import Settings
    from docmcp_lab.core.storage.store_reader import StoreReader
    from docmcp_lab.lab import Lab

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
set_option = click.option("--set", "sets", multiple=True, metavar="NAME", help="Only this set; repeatable.")
pipeline_option = click.option(
    "--pipeline",
    metavar="EXPRESSION",
    help="Such as 'bm25()' or 'fuse(bm25(), dense()) >> rerank()', or a pipeline.json. Default: the lab's.",
)
# A page could use these to rewrite the terminal's screen, title or clipboard.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def _sanitize_output(text: str) -> str:
    """`text` without control characters, and with escapes for what the output's encoding lacks."""
    encoding = sys.stdout.encoding or "utf-8"
    return _CONTROL_CHARACTERS.sub("", text).encode(encoding, "backslashreplace").decode(encoding)


class _CommandGroup(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except click.NoSuchOption as error:
            if (flag := error.option_name) not in (name for param in self.params for name in param.opts):
                raise
            example = f"docmcp {flag} ... {ctx.invoked_subcommand}"
            raise click.UsageError(f"Put {flag} before the command, as in `{example}`.") from None
        except DocmcpError as error:
            raise click.ClickException(_sanitize_output(str(error))) from None
        except OSError as error:
            raise click.ClickException(
                f"{error}. Check the path, its permissions and the free space."
            ) from None


@click.group(
    cls=_CommandGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.option(
    "--lab", "directory", metavar="DIR", help="The lab's directory. Default: $DOCMCP_LAB, else ./.docmcp."
)
@click.option("--device", metavar="auto|cpu|cuda", help="Where models run.")
@click.option("--batch-size", metavar="N", help="Texts per batch on a GPU.")
@click.option("--models", metavar="DIR", help="Where compiled models are kept.")
@click.version_option(__version__, prog_name="docmcp")
@click.pass_context
def main(context: click.Context, /, **settings: str | None) -> None:
    """Index documentation, compare retrievers on labelled queries, and export the winner as an MCP server."""
    raise_gc_threshold()
    context.obj = settings
    logger = logging.getLogger("docmcp_lab")
    logger.handlers, logger.propagate = [logging.StreamHandler(sys.stderr)], False
    logger.setLevel(logging.INFO)


def open_lab(**settings: object) -> Lab:
    """The lab that the group's options name. `settings` come from a command's own options."""
    from docmcp_lab.lab import Lab

    options = click.get_current_context().obj | settings
    return Lab(options.pop("directory"), **options)


def load_settings(**settings: Any) -> Settings:
    """The settings from the group's options and a command's own."""
    from docmcp_lab.core.settings import Settings

    options = click.get_current_context().obj | settings
    return Settings.load(options.pop("directory"), **options)


def open_store() -> StoreReader:
    """The lab's pages, without the imports of a search."""
    from docmcp_lab.core.storage.store_reader import StoreReader

    return StoreReader(load_settings().lab)


def print_result(as_json: bool, data: object, text: str | None = None) -> None:
    """Print `data` as JSON, or else `text`, which by default is `str(data)`."""

    def encode_value(value: Any) -> object:
        return asdict(value) if is_dataclass(value) and not isinstance(value, type) else str(value)

    if as_json:
        click.echo(json.dumps(data, indent=2, default=encode_value))
    else:
        click.echo(_sanitize_output(str(data) if text is None else text))
