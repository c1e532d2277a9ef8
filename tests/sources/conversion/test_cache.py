from docmcp_lab.sources.conversion import cache as cache_module
from docmcp_lab.sources.conversion.cache import ConversionCache


def test_a_rewritten_shard_keeps_live_entries_and_drops_those_of_deleted_files(tmp_path, monkeypatch):
    monkeypatch.setattr(cache_module, "_SHARD_COUNT", 1)

    def open_cache(names):
        cache = ConversionCache(tmp_path, {"a.md": "digest"})
        cache.load("file", names)
        return cache

    names = ["kept\udcff", "edited", "deleted"]
    for live_names, written_names, value in ((names, names, "old"), (names[:2], ["edited"], "new")):
        cache = open_cache(live_names)
        for name in written_names:
            cache.put("file", name, "input", value)
        cache.save()
    assert [open_cache(names).get("file", name, "input") for name in names] == ["old", "new", None]
