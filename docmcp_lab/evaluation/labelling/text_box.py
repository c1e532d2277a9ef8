"""A text box that submits on Enter only. ipywidgets' own change event also fires when focus is lost."""

import threading
from collections.abc import Callable
from typing import Any

import ipywidgets as widgets

# The browser sends the Enter key first, then the new value if the text has changed.
_VALUE_TIMEOUT_SECONDS = 0.4


def create_text_box(submit: Callable[[str], None], **traits: object) -> Any:
    """Enter clears the box and passes its text, unless blank, to `submit`."""
    box = widgets.Text(continuous_update=False, **traits)
    pending_timers: list[threading.Timer] = []

    def submit_if_pending(_change: object = None) -> None:
        try:
            pending_timers.pop().cancel()
        except IndexError:
            return
        if text := box.value.strip():
            box.value = ""
            submit(text)

    def handle_message(_box: object, content: dict[str, object], _buffers: object) -> None:
        if content.get("event") == "submit" and not pending_timers:
            pending_timers.append(timer := threading.Timer(_VALUE_TIMEOUT_SECONDS, submit_if_pending))
            timer.start()

    box.on_msg(handle_message)
    box.observe(submit_if_pending, "value")
    return box
