"""What DITA's elements display: their tags, generated labels, table columns and syntax diagrams."""

import re

from docmcp_lab.sources.dita.project import Element, Location
from docmcp_lab.sources.dita.tree import Node

_ELEMENTS = {
    "code": "apiname cmdname codeph filepath markupname msgnum msgph option parmname synph systemoutput tt "
    "userinput varname xmlatt xmlelement xmlnsname xmlpi textentity parameterentity numcharref",
    "span": "abbreviated-form alt boolean delim equation-inline fn keyword kwd linktext menucascade oper "
    "overline ph q sep shortcut state term text tm u var",
    "div": "cmd dd div dl fig info li lq note p section",
    "b": "b strong uicontrol wintitle",
    "i": "cite em i",
    "sub": "sub",
    "sup": "sup",
    "del": "line-through",
    "a": "link xref",
    "pre": "codeblock lines msgblock pre screen",
    "ul": "choices linklist linkpool sl steps-unordered ul",
    "ol": "ol steps substeps",
    "aside": "stepsection",
    "dt": "dt glossterm pt title",
    "table": "choicetable properties simpletable table",
    "tgroup": "tgroup",
    "thead": "thead",
    "tr": "chhead chrow prophead property row sthead strow",
    "": "colspec data draft-comment foreign index-see index-see-also indexterm navtitle object prolog "
    "required-cleanup spanspec titlealts topicmeta unknown",
}
_TAGS = {name: tag for tag, names in _ELEMENTS.items() for name in names.split()}
_SYNTAX_ELEMENTS = {
    *("syntaxdiagram", "synblk", "fragment", "fragref", "groupchoice", "groupcomp", "groupseq", "repsep"),
    *("delim", "kwd", "oper", "sep", "var", "synnote"),
}
_DISPLAYED_IMPORTANCE = ("optional", "required", "recommended", "deprecated", "obsolete")
# The cells of a properties table are optional, so their names determine their columns.
_PROPERTY_COLUMNS = ("proptype", "propvalue", "propdesc")


def get_node_tag(element: Element) -> str:
    """The node tag for an element. A specialised one is identified by its `class`, or by adjacent text."""
    names = [str(element.tag), *reversed(re.findall(r"/(\S+)", element.get("class", "")))]
    previous, parent = element.getprevious(), element.getparent()
    text_before = previous.tail if previous is not None else parent.text if parent is not None else ""
    default_tag = "span" if f"{text_before or ''}{element.tail or ''}".strip() else "div"
    return next((_TAGS[name] for name in names if name in _TAGS), default_tag)


def get_label(location: Location) -> str:
    """The word that a processor generates before the element."""
    name = location.element.tag
    if name in ("note", "hazardstatement"):
        return location.get("othertype") or location.get("type") or ("note" if name == "note" else "caution")
    if name in ("steptroubleshooting", "tasktroubleshooting"):
        return "troubleshooting"
    importance = location.get("importance")
    return importance if importance in _DISPLAYED_IMPORTANCE and name not in _SYNTAX_ELEMENTS else ""


def prepend_label(children: list[Node | str], label: str) -> list[Node | str]:
    """The label joins the first paragraph, such as a step's command."""
    content = [child for child in children if isinstance(child, Node) or child.strip()]
    if content and isinstance(first := content[0], Node) and first.tag == "div":
        rest = children[children.index(first) + 1 :]
        return [Node("div", prepend_label(first.children, label)), *rest]
    return [Node("b", [f"{label.capitalize()}:"]), " ", *children]


def get_cell_properties(cell: Location, ancestors: list[Element]) -> dict[str, str]:
    """The column of a table cell, if it names one, and how many rows and columns it covers."""
    name = str(cell.element.tag).removesuffix("hd")
    if name in _PROPERTY_COLUMNS:
        cell_names = {str(element.tag).removesuffix("hd") for element in ancestors[-2].iterfind("*/*")}
        used_columns = [column for column in _PROPERTY_COLUMNS if column in cell_names or column == name]
        return {"column": str(used_columns.index(name))}
    group = next((element for element in reversed(ancestors) if element.tag == "tgroup"), cell.element)
    first, last = cell.get("namest") or cell.get("colname"), cell.get("nameend")
    for span in group.iterfind("spanspec") if cell.get("spanname") else ():
        if span.get("spanname") == cell.get("spanname"):
            first, last = span.get("namest", ""), span.get("nameend", "")
    columns, index = {}, -1
    for column in group.iterfind("colspec") if first else ():
        index = _parse_count(column.get("colnum", "")) - 1 if "colnum" in column.attrib else index + 1
        columns[column.get("colname")] = index
    start = columns.get(first, 0)
    return {
        "column": str(start),
        "colspan": cell.get("colspan") or str(columns.get(last, start) - start + 1),
        "rowspan": cell.get("rowspan") or str(_parse_count(cell.get("morerows")) + 1),
    }


def _parse_count(value: str) -> int:
    return int(value) if re.fullmatch("[0-9]{1,3}", value) else 0


def build_syntax_node(location: Location, children: list[Node | str]) -> Node | None:
    """A part of a syntax diagram in the usual notation: `[optional]`, `{a | b}` and `repeated...`."""
    name = str(location.element.tag)
    if name not in _SYNTAX_ELEMENTS:
        return None
    nodes = [child for child in children if isinstance(child, Node)]
    title = "".join(node.get_normalized_text() for node in nodes if node.tag == "dt")
    parts = [node for node in nodes if node.tag not in ("dt", "repsep")]
    if name in ("syntaxdiagram", "synblk", "fragment"):
        line = " ".join(part.get_text() for part in parts if part.tag != "pre")
        fragments = (part.get_text() for part in parts if part.tag == "pre")
        text = "\n".join(filter(None, [f"{title}: {line}" if title else line, *fragments]))
        return Node("span" if name == "synblk" else "pre", [text])
    text = Node("span", children).get_normalized_text()
    if name.startswith("group"):
        separator = {"groupchoice": " | ", "groupcomp": ""}.get(name, " ")
        text = separator.join(filter(None, (part.get_text() for part in parts)))
    elif name in ("fragref", "synnote"):
        text = f"<{text or location.get('href').rpartition('/')[2]}>" if name == "fragref" else f"({text})"
    repeat = "".join(f"{node.get_text()}..." for node in nodes if node.tag == "repsep")
    if location.get("importance") == "optional":
        text = f"[{text}]"
    elif name == "groupchoice" or (repeat and len(parts) > 1):
        text = f"{{{text}}}"
    return Node("repsep" if name == "repsep" else "span", [text + repeat])
