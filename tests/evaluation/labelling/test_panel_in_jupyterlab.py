import json
import os
import secrets
import shutil
import subprocess
import sys
import time

import nbformat
import pytest
from playwright.sync_api import expect, sync_playwright

from docmcp_lab.evaluation.queries.files import load_queries

MARKUP = '<img src=x onerror="window.ran = 1"> $a^2$'
TIMEOUT_MS = 120_000


@pytest.fixture
def jupyterlab(tmp_path):
    """The address of a JupyterLab on loopback that serves `tmp_path` and fetches no news or updates."""
    token, home = secrets.token_hex(), tmp_path / "jupyter"
    directories = {f"JUPYTER_{name}_DIR": str(home / name) for name in ("CONFIG", "DATA", "RUNTIME")}
    (home / "CONFIG" / "labconfig").mkdir(parents=True)
    no_news = {"disabledExtensions": {"@jupyterlab/apputils-extension:announcements": True}}
    (home / "CONFIG" / "labconfig" / "page_config.json").write_text(json.dumps(no_news))
    options = [
        *("--no-browser", "--allow-root", "--ip=127.0.0.1", "--expose-app-in-browser"),
        f"--IdentityProvider.token={token}",
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
        "--ServerApp.jpserver_extensions=jupyter_lsp=False",
    ]
    environment = os.environ | directories | {"IPYTHONDIR": str(home / "ipython")}
    with subprocess.Popen(
        [sys.executable, "-m", "jupyterlab", *options], cwd=tmp_path, env=environment
    ) as server:
        try:
            while not (
                server_files := [file for file in home.glob("RUNTIME/jpserver-*.json") if file.stat().st_size]
            ):
                assert server.poll() is None
                time.sleep(0.1)
            yield f"{json.loads(server_files[0].read_text())['url']}lab/tree/label.ipynb?token={token}"
        finally:
            server.terminate()


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_labels_are_saved_from_a_browser_and_markup_is_escaped(lab, docs, tmp_path, jupyterlab):
    (docs / "odd.md").write_text(f"# Okapi {MARKUP}\n\nOkapi {MARKUP}")
    lab.sync()
    cell = nbformat.v4.new_code_cell('from docmcp_lab import Lab\nLab("lab").label("labels.jsonl")')
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    nbformat.write(nbformat.v4.new_notebook(cells=[cell], metadata=kernel), tmp_path / "label.ipynb")
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_default_timeout(TIMEOUT_MS)
        page.goto(jupyterlab)
        page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
        )
        page.evaluate("void jupyterapp.commands.execute('notebook:run-all-cells')")
        panel = page.locator(".docmcp-panel")

        def enter_text(placeholder, text):
            panel.get_by_placeholder(placeholder).fill(text)
            page.keyboard.press("Enter")
            expect(panel).to_contain_text(text)

        def click_grade(name, path):
            panel.locator(".docmcp-card", has_text=f"manual/{path}").get_by_role("button", name=name).click()

        enter_text("new query", "wait longer after each failure")
        query_box = panel.get_by_placeholder("new query")
        query_box.fill("how do I")
        card = panel.locator(".docmcp-card", has_text="manual/guide/retries.md")
        card.get_by_role("button", name="Answers").dblclick()
        expect(panel).to_contain_text("1 of 1 done")
        expect(query_box).to_have_value("how do I")
        enter_text("missing", "okapi")
        click_grade("Helps", "odd.md")
        expect(panel.locator(".docmcp-relevant")).to_contain_text(MARKUP)
        query_box.fill(f"pricing {MARKUP}")
        query_box.blur()
        query_box.press("Enter")
        expect(panel).to_contain_text("Query 2 of 2")
        panel.get_by_role("button", name="Unanswerable").click()
        expect(panel).to_contain_text("2 of 2 done")
        panel.get_by_role("option", name="wait longer").click()
        expect(panel).to_contain_text("Query 1 of 2")
        page.set_viewport_size({"width": 800, "height": 900})
        assert panel.locator(".docmcp-query").bounding_box()["height"] < 60
        assert not panel.locator("img, mjx-container").count() and not page.evaluate("window.ran")
    answered, unanswerable = load_queries(tmp_path / "labels.jsonl")
    assert [(label.page, label.grade, label.by) for label in answered.labels] == [
        ("manual/guide/retries.md", 2, "person"),
        ("manual/odd.md", 1, "person"),
    ]
    assert unanswerable.unanswerable and unanswerable.text == f"pricing {MARKUP}"
