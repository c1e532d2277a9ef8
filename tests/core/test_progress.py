import sys
from io import StringIO

from docmcp_lab.core.progress import track_progress


def test_a_bar_goes_to_stdout_only_in_a_notebook(monkeypatch, capsys):
    def draw_bar():
        with track_progress(None, "Embedding", total=2) as bar:
            bar.refresh()

    draw_bar()
    out, err = capsys.readouterr()
    assert not out
    assert "Embedding" in err

    cell = type("OutStream", (StringIO,), {"__module__": "ipykernel.iostream"})()
    monkeypatch.setattr(sys, "stdout", cell)
    draw_bar()
    assert "Embedding" in cell.getvalue()
    assert not capsys.readouterr().err
