"""What a lab remembers about each project that was added to it."""

from dataclasses import asdict, dataclass, field
from pathlib import Path

from docmcp_lab.core.storage.store import Store
from docmcp_lab.core.storage.trust import Trust
from docmcp_lab.sources.relocation import relocate_path

PROJECTS_KEY = "projects"


@dataclass
class Project:
    """`set_names` and `unreadable_versions` have the keys of `ProjectScan.candidates`."""

    directory: str
    python_prefix: str = ""
    fetch: bool = False
    # An entry outlives a set that the user removes, so that no sync adds the set again.
    set_names: dict[str, str] = field(default_factory=dict)
    unreadable_versions: dict[str, str] = field(default_factory=dict)


def load_projects(store: Store) -> list[Project]:
    """The projects of a lab from elsewhere are ignored until the user approves it."""
    data = store.get_choice(PROJECTS_KEY)
    if not data or not Trust(store.directory).is_approved("source", data):
        return []
    projects = [Project(**values) for values in data["projects"]]
    old_lab, new_lab = Path(data["lab_directory"]), store.directory.absolute()
    for project in projects:
        project.directory = relocate_path(project.directory, old_lab, new_lab)
        project.python_prefix = relocate_path(project.python_prefix, old_lab, new_lab)
    return projects


def save_project(store: Store, project: Project) -> None:
    with store.begin_write():
        projects = {other.directory: asdict(other) for other in (*load_projects(store), project)}
        data = {"lab_directory": str(store.directory.absolute()), "projects": list(projects.values())}
        Trust(store.directory).approve("source", data)
        store.set_choice(PROJECTS_KEY, data)
