"""The entries of an API reference: public objects and their members."""

from dataclasses import dataclass, field

from griffe import Attribute, Class, Function, Module, Object

from docmcp_lab.sources.packages.python import idioms
from docmcp_lab.sources.packages.python.public_names import collect_public_names, get_top_package, is_public
from docmcp_lab.sources.packages.python.resolver import Resolver

_MAX_NAME_PARTS = 12
# A shorter docstring of a private module only labels the file.
_MIN_PRIVATE_DOCSTRING_WORDS = 8


@dataclass
class Entry:
    name: str
    target: Object
    docstring: str
    aliases: list[str] = field(default_factory=list)
    # The entry that documents the same object under its original name, as `aggregate` does for `agg`.
    synonym_of: str = ""


class Reference:
    def __init__(self, resolver: Resolver, package: Module) -> None:
        self.resolver = resolver
        self.names = collect_public_names(resolver, package)
        self.entries: dict[str, Entry] = {}
        self._members: dict[Class, dict[str, Object]] = {}
        for target, (name, *aliases) in list(self.names.items()):
            self._add_entry(name, target, self._get_docstring(target), aliases)
        self._add_returned_classes(package.path)
        self._add_inherited_aliases()
        self._add_module_aliases()
        self._remove_empty_modules(package.path)
        self._add_private_modules(package.path)

    def get_members(self, cls: Class) -> dict[str, Object]:
        if cls not in self._members:
            members: dict[str, Object] = {}
            for ancestor in reversed(self.resolver.get_mro(cls)):
                if get_top_package(ancestor) != get_top_package(cls):  # Its own package documents it.
                    continue
                members |= idioms.get_delegated_members(self.resolver, ancestor)
                names = [name for name in ancestor.members if is_public(name) or name == "__call__"]
                for name in names:
                    if member := self.resolver.get_member(ancestor, name):
                        members[name] = member
            self._members[cls] = members
        return self._members[cls]

    def _add_entry(self, name: str, target: Object, docstring: str, aliases: list[str]) -> None:
        if name in self.entries or name.count(".") > _MAX_NAME_PARTS:
            return
        accessor = idioms.get_accessor_class(self.resolver, target)
        docstring = docstring or (self._get_docstring(accessor) if accessor else "")
        self.entries[name] = Entry(name, target, docstring, [*aliases, target.path])
        if isinstance(owner := accessor or target, Class):
            self._add_members(name, owner, aliases)

    def _add_members(self, owner_name: str, cls: Class, owner_aliases: list[str]) -> None:
        members = self.get_members(cls)
        for name, member in members.items():
            is_class_alias = isinstance(member, Class) and member.parent is not cls
            if is_class_alias or self._find_documenting_base(cls, name):
                continue
            docstring = self._get_member_docstring(cls, name)
            is_field = isinstance(member, Attribute) and "property" not in member.labels
            is_plain_field = is_field and not idioms.get_accessor_class(self.resolver, member)
            if not docstring and (name == "__call__" or is_plain_field):
                continue
            path = f"{owner_name}.{name}"
            aliases = [f"{owner}.{name}" for owner in (*owner_aliases, cls.path)]
            if member.name != name and members.get(member.name) is member:
                original = f"{owner_name}.{member.name}"
                self.entries.setdefault(path, Entry(path, member, docstring, aliases, original))
            else:
                self._add_entry(path, member, docstring, aliases)

    def _find_documenting_base(self, cls: Class, name: str) -> Class | None:
        """Return the most general public base whose member `name` has the same docstring."""
        docstring = self._get_member_docstring(cls, name)
        bases = reversed(self.resolver.get_mro(cls)[1:])
        owners = (base for base in bases if base in self.names and name in self.get_members(base))
        return next((base for base in owners if self._get_member_docstring(base, name) == docstring), None)

    def _add_inherited_aliases(self) -> None:
        """Add the subclass's name as an alias of each member that a public base documents."""
        for entry in self.entries.values():
            if isinstance(cls := entry.target, Class):
                for name in self.get_members(cls):
                    base = self._find_documenting_base(cls, name)
                    if base and (inherited := self.entries.get(f"{self.names[base][0]}.{name}")):
                        inherited.aliases.append(f"{entry.name}.{name}")

    def _add_module_aliases(self) -> None:
        """Add an alias for each alternative name of an entry's module."""
        modules = [names for target, names in self.names.items() if target.is_module and names[1:]]
        for entry in self.entries.values():
            for name in [entry.name, *entry.aliases]:
                for module_name, *aliases in modules:
                    if name.startswith(f"{module_name}."):
                        entry.aliases += [alias + name.removeprefix(module_name) for alias in aliases]

    def _add_returned_classes(self, package: str) -> None:
        """Add the classes that documented functions return, even if no module exports them."""
        targets = [entry.target for entry in self.entries.values() if entry.docstring]
        annotations = [target.returns for target in targets if isinstance(target, Function)]
        for cls in self.resolver.resolve_names(annotations, Class):
            if cls in self.names or not cls.docstring or not cls.path.startswith(f"{package}."):
                continue
            public_classes = [target for target in self.names if isinstance(target, Class)]
            is_base = any(cls in self.resolver.get_mro(subclass) for subclass in public_classes)
            if not is_base and all(map(is_public, cls.path.split("."))):
                self.names[cls] = [cls.path]
                self._add_entry(cls.path, cls, cls.docstring.value, [])

    def _remove_empty_modules(self, package: str) -> None:
        parents = {package}
        # Reverse order visits members before their module.
        for name, entry in sorted(self.entries.items(), reverse=True):
            if name in parents or entry.docstring or not entry.target.is_module:
                parents.add(name.rpartition(".")[0])
            else:
                del self.entries[name]

    def _add_private_modules(self, package: str) -> None:
        """A private module that defines public objects often holds their usage guide."""
        names_by_module: dict[Module, list[str]] = {}
        for target, names in self.names.items():
            if target.module.path.startswith(f"{package}.") and "._" in target.module.path:
                names_by_module.setdefault(target.module, []).append(f"``{names[0]}``")
        for module, names in names_by_module.items():
            docstring = module.docstring.value if module.docstring else ""
            if module not in self.names and len(docstring.split()) >= _MIN_PRIVATE_DOCSTRING_WORDS:
                docstring += f"\n\nThis module is private. It defines {', '.join(names)}."
                self.entries.setdefault(module.path, Entry(module.path, module, docstring))

    def _get_docstring(self, target: Object) -> str:
        return self._find_docstring([target, self.resolver.get_instance_class(target)])

    def _get_member_docstring(self, cls: Class, name: str) -> str:
        """As in `help()`, an override without a docstring shows the inherited one."""
        return self._find_docstring([self.get_members(base).get(name) for base in self.resolver.get_mro(cls)])

    def _find_docstring(self, candidates: list[Object | None]) -> str:
        docstrings = (idioms.get_docstring(self.resolver, target) for target in candidates if target)
        return next(filter(None, docstrings), "")
