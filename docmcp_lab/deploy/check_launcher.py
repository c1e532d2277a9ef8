"""Runs an export's server.py as on another machine, where the originals of its data files do not exist.

python check_launcher.py SERVER_SCRIPT ORIGINAL_PATH...
"""

import os
import runpy
import sys
from pathlib import Path


def main() -> None:
    script, *original_paths = map(Path, sys.argv[1:])

    def deny_originals(event: str, arguments: tuple[object, ...]) -> None:
        is_read = event in ("open", "sqlite3.connect", "os.listdir", "os.scandir")
        if is_read and isinstance(arguments[0], str | bytes | os.PathLike):
            path = Path(os.fsdecode(arguments[0])).resolve()
            if any(map(path.is_relative_to, original_paths)):
                raise PermissionError(
                    f"A stage reads {path} by an absolute path, which another machine lacks. "
                    "Pass the path as a setting of the stage, or make it relative to the working directory."
                )

    sys.addaudithook(deny_originals)
    sys.argv, sys.path[0] = [str(script)], str(script.parent)
    runpy.run_path(str(script), run_name="__main__")


if __name__ == "__main__":
    main()
