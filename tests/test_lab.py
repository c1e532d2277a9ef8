import inspect
import subprocess
import sys
from pathlib import Path

import pytest

from docmcp_lab import DocmcpError, Endpoint, Lab, bm25, dense
from docmcp_lab.core.errors import ModelError
from docmcp_lab.core.storage.files import get_directory_size
from docmcp_lab.retrieval.models.runtimes.cpu import CompiledEncoder


def test_the_directory_is_the_argument_or_the_variable_or_the_default(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    directories = [Lab().status().folder]
    monkeypatch.setenv("DOCMCP_LAB", "named")
    directories += [Lab().status().folder, Lab("given").status().folder]
    assert directories == [str(tmp_path.resolve() / name) for name in (".docmcp", "named", "given")]
    assert Lab().pages() == []
    assert not any(tmp_path.iterdir())


def test_every_method_spells_out_its_arguments_and_has_a_docstring():
    methods = {name: method for name, method in inspect.getmembers(Lab, inspect.isfunction) if name[0] != "_"}
    assert [name for name, method in methods.items() if not method.__doc__] == []
    methods["__init__"] = Lab.__init__
    assert [
        name for name, method in methods.items() if method.__code__.co_flags & inspect.CO_VARKEYWORDS
    ] == []


def test_importing_the_lab_loads_nothing_heavy():
    script = "import sys; from docmcp_lab import Lab; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert not {"pandas", "matplotlib", "ragas", "torch", "faiss"} & set(loaded.stdout.split())


def test_a_sync_embeds_only_the_chunk_that_changed(lab, docs, monkeypatch):
    embedded, embed = [], CompiledEncoder.embed

    def record_embed(self, texts, role, prompt=None):
        embedded.extend(texts if role == "document" else ())
        return embed(self, texts, role, prompt)

    monkeypatch.setattr(CompiledEncoder, "embed", record_embed)
    lab = Lab(lab.engine.settings.lab, device="cpu")
    assert (lab.sync()[0].unchanged, embedded) == (18, [])
    with (docs / "guide" / "retries.md").open("a") as page:
        page.write("\n## Quokkas\n\nThey never give up.\n")
    assert lab.sync()[0].changed == ("guide/retries.md",)
    assert len(embedded) == 1
    assert "They never give up." in embedded[0]
    assert lab.search("quokkas")[0].page_id == "manual/guide/retries.md"


def test_pages_that_a_pattern_leaves_out_are_counted_not_listed(lab, docs):
    report = lab.add("manual", docs, exclude="releases/")
    assert repr(report) == "manual: 17 pages (1 removed, 17 unchanged, 1 left out by your patterns)"


def test_a_binary_file_is_a_counted_skip(lab, docs):
    (docs / "logo.md").write_bytes(bytes(range(256)) * 4)
    assert "(18 unchanged, 1 skipped)" in repr(lab.sync())
    assert "logo.md: it is binary" in repr(lab.audit())


def test_the_audit_names_a_page_that_the_model_truncates(lab, docs):
    (docs / "codes.md").write_text("# Codes\n\n" + "7;" * 550)
    lab.sync()
    assert [(finding.kind, finding.page_id) for finding in lab.audit().findings] == [
        ("cut off", "manual/codes.md")
    ]


def test_a_model_that_fails_after_the_pages_were_read_undoes_the_sync(lab, docs):
    before = lab.sets(), lab.pages(), set((lab.engine.settings.lab / "indexes").iterdir())
    (docs / "new.md").write_text("# New\n\nText.\n")
    lab.pipeline = dense(model="no/such/model")
    with pytest.raises(ModelError, match="no/such/model"):
        lab.sync()
    assert (lab.sets(), lab.pages(), set((lab.engine.settings.lab / "indexes").iterdir())) == before


def test_removing_a_set_frees_its_space(tmp_path, docs):
    (tmp_path / "big.md").write_text("\n\n".join(f"Word{number} and more." for number in range(20_000)))
    lab = Lab(tmp_path / "lab")
    lab.pipeline = bm25()
    lab.add("manual", docs, language="en")
    initial_size = get_directory_size(tmp_path / "lab")
    lab.add("big", tmp_path / "big.md", language="en")
    assert get_directory_size(tmp_path / "lab") > 3 * initial_size
    lab.remove("big")
    assert get_directory_size(tmp_path / "lab") < 1.2 * initial_size
    assert lab.search("kubernetes")[0].page_id == "manual/guide/kubernetes.md"


INVALID_CALLS = {
    "is empty or not text": lambda lab: lab.search(None),
    "not a pipeline": lambda lab: lab.search("job", pipeline="bm25"),
    "Call a stage": lambda lab: lab.search("job", pipeline=bm25),
    "no set named 'nope'": lambda lab: lab.pages("nope"),
    "source is empty": lambda lab: lab.add("new", []),
    "cannot name a set": lambda lab: lab.add(Path("docs"), "."),
    "is not the name of a page": lambda lab: lab.read(lab.search("job")[0]),
    "no set named None": lambda lab: lab.remove(None),
    "seems to hold a key": lambda lab: Endpoint.of("http://sk-key@localhost/v1", "model"),
    "needs labelled queries": lambda lab: lab.compare({"bm25": bm25()}),
    "not a query set": lambda lab: lab.compare({"bm25": bm25()}, ["retry a job"]),
    "^A Status is not a pipeline": lambda lab: lab.search("job", pipeline=lab.status()),
}


def test_invalid_calls_are_explained(lab, subtests):
    before = lab.sets()
    for message, call in INVALID_CALLS.items():
        with subtests.test(message), pytest.raises(DocmcpError, match=message):
            call(lab)
    assert lab.sets() == before


def test_a_notebook_shows_an_error_without_our_frames(tmp_path):
    cell = "from docmcp_lab import bm25; bm25(kl=1)"
    command = [sys.executable, "-m", "IPython", f"--ipython-dir={tmp_path}", "-c", cell]
    output = subprocess.run(command, capture_output=True, text=True).stdout
    assert "StageError: bm25()" in output and "pipeline.py" not in output
