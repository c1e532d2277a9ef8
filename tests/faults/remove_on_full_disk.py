"""Run in a mount namespace: fills a small file system, removes a set, and prints the sets that remain."""

import gc
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from docmcp_lab import Lab, bm25


def fill_disk(name):
    with suppress(OSError), Path("disk", name).open("wb", buffering=0) as file:
        while True:
            file.write(bytes(4096))


Path("disk").mkdir()
subprocess.run(["mount", "-t", "tmpfs", "-o", "size=12m", "tmpfs", "disk"], check=True)
Path("page.md").write_text("\n\n".join(f"Word{number} and more." for number in range(8000)))
lab = Lab("disk/lab")
lab.pipeline = bm25()
for name in ("first", "second", "third"):
    lab.add(name, "page.md", language="en")
fill_disk("filler")
lab.remove("first")
del lab
gc.collect()
fill_disk("more-filler")
subprocess.run([sys.executable, "-m", "docmcp_lab", "--lab", "disk/lab", "remove", "second"], check=True)
Path("disk/filler").unlink()
print(*(hit.page_id for hit in Lab("disk/lab").search("Word7")))
