"""Progress bars for long work. A bar appears after 1.5 seconds."""

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tqdm import tqdm


def track_progress[T](
    items: Iterable[T] | None, label: str, *, total: int | None = None, unit: str = "pages"
) -> tqdm[T]:
    """Wrap `items` in a bar; with `None`, use the bar as a context manager and call `update`."""
    from tqdm import tqdm

    return tqdm(items, desc=label, total=total, unit=f" {unit}", delay=1.5, **get_bar_options())  # type: ignore[return-value]


def get_bar_options() -> dict[str, Any]:
    in_notebook = type(sys.stdout).__module__.startswith("ipykernel.")
    return {
        # A log file or a pipe keeps every update, where a terminal or a notebook shows only the last.
        "mininterval": 0.5 if in_notebook or sys.stderr.isatty() else 15,
        # Jupyter gives stderr a red background, which remains after the bar is cleared.
        "file": sys.stdout if in_notebook else sys.stderr,
        "leave": False,
    }
