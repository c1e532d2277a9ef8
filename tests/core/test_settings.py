import pytest

from docmcp_lab.core.errors import InputError
from docmcp_lab.core.settings import Settings
from docmcp_lab.core.text.decoding import decode_text


def test_arguments_override_the_environment_then_dotenv_then_the_config_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".docmcp").mkdir()
    (tmp_path / ".docmcp" / "config.toml").write_text("batch_size = 1")
    assert Settings.load().batch_size == 1
    (tmp_path / ".env").write_text("DOCMCP_BATCH_SIZE=2")
    assert Settings.load().batch_size == 2
    monkeypatch.setenv("DOCMCP_BATCH_SIZE", "3")
    assert Settings.load().batch_size == 3
    assert Settings.load(batch_size=4).batch_size == 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"device": "gpu"}, "'auto', 'cpu', 'cuda', got 'gpu'"),
        ({"batch_size": 0}, "an integer >= 1, got 0"),
        ({"devise": "cpu"}, "'device'"),
    ],
)
def test_bad_settings_name_the_remedy(tmp_path, arguments, message):
    with pytest.raises(InputError, match=message):
        Settings.load(tmp_path, **arguments)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_text_decodes_however_it_was_saved(encoding):
    assert decode_text("Die Größe der Datei\r\n".encode(encoding)) == "Die Größe der Datei\r\n"


def test_ascii_is_not_taken_for_an_escaped_encoding():
    assert decode_text(b"echo ~{name~}") == "echo ~{name~}"
