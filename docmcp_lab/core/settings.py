"""Settings, from arguments, then the environment, then `.env`, then the lab's `config.toml`."""

import sys
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from docmcp_lab.core.errors import InputError, suggest_names
from docmcp_lab.core.validation import validate_choice, validate_integer
from docmcp_lab.core.variables import Variables, read_text

# Without -P, a module in the client's project, such as an mcp.py, would replace the one that we import.
DOCMCP_COMMAND = (sys.executable, "-P", "-m", "docmcp_lab")
DEVICES = ("auto", "cpu", "cuda")
CONFIG_FILE = "config.toml"
# These name no path or host, so an untrusted lab may set them.
_HARMLESS_SETTINGS = frozenset({"device", "batch_size", "model_wait", "theme"})


def resolve_lab_directory(lab: str | Path | None = None) -> Path:
    """Without `lab`, the working directory is the project, so its `.env` may name the lab."""
    lab = lab or Variables(Path(".docmcp").absolute()).get("DOCMCP_LAB") or ".docmcp"
    return _parse_path("lab", lab)


def _parse_path(name: str, value: str | Path) -> Path:
    return Path(value).expanduser().resolve()


def _parse_text(name: str, value: object, *choices: str) -> str:
    if choices:
        validate_choice(name, value, *choices)
    return str(value)


def _parse_boolean(name: str, value: str | bool) -> bool:
    word = str(value).strip().lower()
    validate_choice(name, word, "true", "false", "1", "0", "yes", "no", "on", "off")
    return word in ("true", "1", "yes", "on")


def _parse_list(name: str, value: str | list[str]) -> tuple[str, ...]:
    """A list, or a comma-separated string."""
    text = value if isinstance(value, str) else ",".join(value)
    return tuple(text.replace(",", " ").split())


def _parse_integer(name: str, value: str | int, *bounds: int) -> int:
    validate_integer(name, int(value) if str(value).isdecimal() else str(value), *bounds)
    return int(value)


def _get_default_models_directory() -> Path:
    from platformdirs import user_cache_path

    return user_cache_path("docmcp-lab") / "models"


def _declare_setting(parse: Callable[..., Any], *constraints: object, **default: Any) -> Any:
    return field(metadata={"parse": lambda name, value: parse(name, value, *constraints)}, **default)


@dataclass(frozen=True)
class Settings:
    """Each declared setting NAME is `DOCMCP_NAME` in the environment and `name` in the config file."""

    lab: Path
    variables: Variables
    models: Path = _declare_setting(_parse_path, default_factory=_get_default_models_directory)
    device: str = _declare_setting(_parse_text, *DEVICES, default="auto")
    batch_size: int = _declare_setting(_parse_integer, default=256)
    host: str = _declare_setting(_parse_text, default="127.0.0.1")
    port: int = _declare_setting(_parse_integer, 0, 65535, default=8765)
    # Further names by which clients reach the HTTP server.
    allowed_hosts: tuple[str, ...] = _declare_setting(_parse_list, default=())
    # Seconds that a search waits for a model to load before it falls back to keyword results.
    model_wait: int = _declare_setting(_parse_integer, 0, 3600, default=20)
    log_searches: bool = _declare_setting(_parse_boolean, default=False)
    # The topic view's colour theme. "auto" follows the client.
    theme: str = _declare_setting(_parse_text, "auto", "light", "dark", default="auto")
    # Hosts that find_relevant_doc_pages may visit although their addresses are not public.
    discovery_hosts: tuple[str, ...] = _declare_setting(_parse_list, default=())
    discovery_crawler: str = _declare_setting(_parse_text, "builtin", "firecrawl", default="builtin")
    firecrawl_url: str = _declare_setting(_parse_text, default="")

    @classmethod
    def load(cls, lab: str | Path | None = None, *, exported: bool = False, **arguments: object) -> Settings:
        """`arguments` that are None are ignored. An `exported` server trusts its own directory."""
        directory = resolve_lab_directory(lab)
        if not exported:
            from docmcp_lab.core.storage.trust import Trust

            Trust(directory).refuse_unapproved_links()
        variables = Variables(directory, exported)
        parsers = {setting.name: setting.metadata["parse"] for setting in fields(cls)[2:]}
        config = _read_config(directory / CONFIG_FILE, exported=exported)
        for name in (arguments.keys() | config.keys()) - parsers.keys():
            raise InputError(
                f"{name!r} is not a setting; use {', '.join(parsers)}.{suggest_names(name, parsers)}"
            )
        values: dict[str, Any] = {}
        for name, parse in parsers.items():
            candidates = (arguments.get(name), variables.get(f"DOCMCP_{name.upper()}"), config.get(name))
            value = next((candidate for candidate in candidates if candidate is not None), None)
            try:
                values |= {} if value is None else {name: parse(name, value)}
            except TypeError:
                raise InputError(f"The setting {name}={value!r} has the wrong type.") from None
        return cls(directory, variables, **values)


def _read_config(path: Path, *, exported: bool) -> Mapping[str, object]:
    text = read_text(path) if path.is_file() else ""
    try:
        config = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}. Correct the file or delete it.") from None
    if exported or not (sensitive_names := sorted(config.keys() - _HARMLESS_SETTINGS)):
        return config
    from docmcp_lab.core.storage.trust import Trust, warn_once

    if (trust := Trust(path.parent)).allows_file(path, text):
        return config
    warn_once(trust.format_notice(f"ignored {', '.join(sensitive_names)} in {path}"))
    return {name: value for name, value in config.items() if name in _HARMLESS_SETTINGS}
