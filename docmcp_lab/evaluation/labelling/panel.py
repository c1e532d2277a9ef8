"""The labelling panel, in ipywidgets."""

import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import ipywidgets as widgets

from docmcp_lab.core.errors import DocmcpError
from docmcp_lab.evaluation.labelling import panel_html
from docmcp_lab.evaluation.labelling.pool import Candidate
from docmcp_lab.evaluation.labelling.session import Session, has_manual_answer, is_removable, is_resolved
from docmcp_lab.evaluation.labelling.text_box import create_text_box
from docmcp_lab.evaluation.queries.query_set import LabelledQuery, QuerySet

GRADES = {
    2: ("Answers", "success", "This page answers the query"),
    1: ("Helps", "info", "This page answers part of it"),
    0: ("No", "warning", "This page does not help"),
}
DOUBLE_CLICK_SECONDS = 0.5
_MAX_LIST_ROWS = 5


class Panel(widgets.VBox):  # type: ignore[misc]
    """A notebook widget. Every query and grade is saved immediately, and `queries` reads the saved file."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.add_class("docmcp-panel")
        self._session = session
        self._position = 0
        self._last_click: tuple[object, float] = (None, 0.0)
        # A text box can submit from a timer thread.
        self._action_lock = threading.Lock()
        # Sharing one layout and style saves a round trip to the browser for each widget.
        self._layout, self._style = widgets.Layout(), widgets.ButtonStyle()
        self._query_widgets: list[Any] = []
        self._refreshers: list[Callable[[LabelledQuery], None]] = []
        self._status = widgets.HTML()
        self._body = widgets.VBox()
        query_box = self._make_text_box("Type a new query and press Enter", self._add_query)
        stylesheet = widgets.HTML(panel_html.STYLE, layout={"display": "none"})
        self._query_list = widgets.Select()
        self._query_list.observe(self._select_query, "index")
        self.children = (stylesheet, query_box, self._query_list, self._status, self._body)
        self._run_action(self._show_query)

    def __repr__(self) -> str:
        return f"<Labelling panel for {self._session.file.path.name}: open it in JupyterLab>"

    @property
    def queries(self) -> QuerySet:
        return self._session.file.read_queries()

    def _run_action(self, action: Callable[[], None]) -> None:
        """Run `action` and refresh the widgets. Errors are displayed here, since Jupyter only logs them."""
        with self._action_lock:
            try:
                action()
            except (DocmcpError, OSError) as error:
                self._status.value = panel_html.render_note(f"The action failed: {error}", error=True)
            else:
                self._refresh_widgets()

    def _refresh_widgets(self) -> None:
        session = self._session
        for refresh in self._refreshers:
            refresh(session.get_saved_version(session.queue[self._position]))
        resolved_texts = {query.text for query in session.saved if is_resolved(query)}
        options = [f"{'✓' if query.text in resolved_texts else '○'} {query.text}" for query in session.queue]
        self._query_list.unobserve(self._select_query, "index")
        with self._query_list.hold_sync():
            self._query_list.options = options
            self._query_list.index = self._position if options else None
            self._query_list.rows = max(2, min(len(options), _MAX_LIST_ROWS))
        self._query_list.observe(self._select_query, "index")
        self._query_list.layout.display = None if options else "none"
        done_count = sum(query.text in resolved_texts for query in session.queue)
        progress = f"{done_count:,} of {len(options):,} done. " if options else ""
        status = f"{progress}Queries and grades are saved in {session.file.path.name} as you go."
        self._status.value = panel_html.render_note(status)

    def _select_query(self, change: Any) -> None:
        if change.new is not None:
            self._run_action(partial(self._show_query, change.new))

    def _edit_query(self, query: LabelledQuery, text: str) -> None:
        self._session.edit_query_text(query, text)
        self._show_query(self._position)

    def _add_query(self, text: str) -> None:
        self._show_query(self._session.add_query(text, min(self._position + 1, len(self._session.queue))))

    def _remove_query(self, query: LabelledQuery) -> None:
        self._session.remove_query(query)
        self._show_query(min(self._position, len(self._session.queue) - 1))

    def _show_query(self, position: int = 0, search: str = "", *, is_editing: bool = False) -> None:
        """Create new widgets for each query, so that a delayed click cannot label the next query."""
        session = self._session
        query = session.queue[position] if session.queue else None
        candidates = session.get_candidates(query, search) if query else []
        old_widgets, self._query_widgets, self._refreshers = self._query_widgets, [], []
        self._position = max(position, 0)
        if query is None:
            self._body.children = (self._make_widget(widgets.HTML, panel_html.INSTRUCTIONS),)
        else:
            rows = [self._build_card(query, candidate) for candidate in candidates]
            rows = rows or [self._make_widget(widgets.HTML, panel_html.render_note("No page matches."))]
            show = partial(self._show_query, position)
            search_box = self._make_text_box("Is the right page missing? Search by words, path or URL", show)
            self._query_widgets.append(search_box)
            controls = [search_box, self._make_button("Back to the pool", show)] if search else [search_box]
            self._body.children = (
                self._build_editor(query) if is_editing else self._build_header(query, position, search),
                self._make_widget(widgets.VBox, rows).add_class("docmcp-cards"),
                self._make_widget(widgets.HBox, controls),
            )
        for widget in old_widgets:
            widget.close()

    def _build_editor(self, query: LabelledQuery) -> Any:
        box = self._make_text_box("Edit the query and press Enter", partial(self._edit_query, query))
        box.value = query.text
        self._query_widgets.append(box)
        save = self._make_button("Save", lambda: self._edit_query(query, box.value), button_style="primary")
        cancel = self._make_button("Cancel", partial(self._show_query, self._position))
        return self._make_widget(widgets.HBox, [box, save, cancel])

    def _build_header(self, query: LabelledQuery, position: int, search: str) -> Any:
        session, query_count = self._session, len(self._session.queue)
        title = self._make_widget(widgets.HTML).add_class("docmcp-wide")
        disabled_note = self._make_widget(widgets.HTML).add_class("docmcp-row")
        unanswerable = self._make_button(
            "Unanswerable",
            lambda: session.mark_unanswerable(query, not session.get_saved_version(query).unanswerable),
            click_key=("unanswerable", query.text),
        )
        edit = self._make_button("Edit", partial(self._show_query, position, is_editing=True))
        remove = self._make_button("Remove", partial(self._remove_query, query), click_key="remove")
        back = self._make_button("‹ Back", partial(self._show_query, position - 1))
        forward = self._make_button("Next ›", partial(self._show_query, position + 1))
        _set_disabled(back, "" if position else "This is the first query.")
        _set_disabled(forward, "" if position < query_count - 1 else "This is the last query.")

        def refresh(saved: LabelledQuery) -> None:
            matches = search and f"showing pages that match “{search}”"
            annotations = [f"Query {position + 1} of {query_count}", *saved.tags, matches]
            title.value = panel_html.render_heading(query.text, annotations)
            unanswerable.button_style = "warning" if saved.unanswerable else ""
            forward.button_style = "primary" if is_resolved(saved) and not forward.disabled else ""
            reason = "" if is_removable(saved) else "Remove is disabled until you undo the labels."
            if has_manual_answer(saved):
                reason = "Disabled buttons: first undo this query's grades."
            _set_disabled(remove, reason, "Delete this query")
            _set_disabled(
                unanswerable, reason if has_manual_answer(saved) else "", "No page answers this query"
            )
            disabled_note.value = panel_html.render_note(reason or "\N{NO-BREAK SPACE}")

        self._refreshers.append(refresh)
        buttons = self._make_widget(widgets.HBox, [unanswerable, edit, remove, back, forward])
        return self._make_widget(widgets.HBox, [title, buttons, disabled_note])

    def _build_card(self, query: LabelledQuery, candidate: Candidate) -> Any:
        session, page_id = self._session, candidate.passage.page_id
        page = session.pool.snapshot.pages[candidate.passage.page]

        def toggle_grade(grade: int) -> None:
            label = session.get_label(session.get_saved_version(query), page_id)
            is_selected = label and (label.by, label.grade) == ("person", grade)
            session.set_grade(query, page_id, None if is_selected else grade)

        def refresh(saved: LabelledQuery) -> None:
            label = session.get_label(saved, page_id)
            (row.add_class if label and label.grade else row.remove_class)("docmcp-relevant")
            for grade, button in buttons.items():
                by = label.by if label and min(label.grade, max(GRADES)) == grade else None
                button.button_style = GRADES[grade][1] if by == "person" else ""
                (button.remove_class if by in ("person", None) else button.add_class)("docmcp-suggested")

        label = session.get_label(session.get_saved_version(query), page_id)
        annotations = ["read after this search"] if page_id in session.pages_read.get(query.text, ()) else []
        if label and label.by != "person":
            annotations.append(f"suggested by a {label.by}" if label.by else "suggested by the file")
        html = panel_html.render_card(query.text, candidate, page, annotations, session.pool.language)
        buttons = {
            grade: self._make_button(
                name, partial(toggle_grade, grade), click_key=(query.text, page_id, grade), tooltip=tooltip
            )
            for grade, (name, _, tooltip) in GRADES.items()
        }
        text = self._make_widget(widgets.HTML, html).add_class("docmcp-wide")
        button_row = self._make_widget(widgets.HBox, [*buttons.values()])
        row = self._make_widget(widgets.HBox, [text, button_row]).add_class("docmcp-card")
        self._refreshers.append(refresh)
        return row

    def _make_widget(self, widget_type: type, *values: object, **traits: object) -> Any:
        self._query_widgets.append(widget_type(*values, layout=self._layout, **traits))
        return self._query_widgets[-1]

    def _make_button(
        self, name: str, action: Callable[[], None], *, click_key: object = None, **traits: object
    ) -> Any:
        """A click that immediately follows one with the same `click_key` is ignored as a double click."""

        def handle_click() -> None:
            last_key, last_time = self._last_click
            if not click_key or click_key != last_key or time.monotonic() - last_time >= DOUBLE_CLICK_SECONDS:
                action()
                self._last_click = (click_key, time.monotonic())

        button = self._make_widget(widgets.Button, description=name, style=self._style, **traits)
        button.on_click(lambda _: self._run_action(handle_click))
        return button

    def _make_text_box(self, placeholder: str, submit: Callable[[str], None]) -> Any:
        return create_text_box(
            lambda text: self._run_action(partial(submit, text)), placeholder=placeholder, layout=self._layout
        )


def _set_disabled(button: Any, reason: str, enabled_tooltip: str = "") -> None:
    button.disabled, button.tooltip = bool(reason), reason or enabled_tooltip
