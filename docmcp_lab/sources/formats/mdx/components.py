"""The syntax of JSX attributes, and the text that a component's attributes display."""

import re
from functools import reduce

TEMPLATE_LITERAL = r"`(?:[^`\\]|\\[\s\S])*+`"
STRING_LITERAL = rf"""(?:{TEMPLATE_LITERAL}|"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+')"""
# A JavaScript expression in braces, nested up to four deep.
_BRACES = reduce(lambda inner, _: rf'\{{(?:"[^"\n]*+"|[^{{}}]|{inner})*+\}}', range(4), "(?!)")
_VALUE = rf"\"[^\"]*+\"|'[^']*+'|\{{\s*+{TEMPLATE_LITERAL}\s*+\}}|{_BRACES}"
ATTRIBUTES = rf"(?P<attributes>(?:\s++(?:[\w:-]++(?:=(?:{_VALUE}))?|{_BRACES}))*+)\s*+"

_ATTRIBUTE = re.compile(rf"([\w:-]++)(?:=({_VALUE}))?|{_BRACES}")
_ESCAPES = {"n": "\n", "t": "\t", "\n": ""}
_LABELS = (
    "title",
    "label",
    "name",
    "path",
    "query",
    "body",
    "header",
    "caption",
    "text",
    "question",
    "summary",
)
_ADMONITIONS = {"Note", "Tip", "Info", "Warning", "Danger", "Caution", "Important"}
_CALLOUTS = {"Admonition", "Alert", "Aside", "Callout"}
# Every attribute of a field describes it. Of other components, only those in _FACTS do.
_FIELD = re.compile("Field|Param|Prop|Option|Arg|Attribute|Setting")
_FACTS = {"default", "defaultValue", "required", "optional", "deprecated", "since", "version", "beta"}
_NOT_FACTS = {*_LABELS, "type", "description", "href", "id", "key", "class", "className", "icon", "style"}


def parse_string_literal(literal: str) -> str:
    return re.sub(r"(?s)\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), literal[1:-1])


def parse_attributes(source: str) -> dict[str, str]:
    """Strings are unquoted, an attribute without a value is "true", and an expression keeps its braces."""
    attributes = {}
    for name, value in _ATTRIBUTE.findall(source):
        content = value[1:-1].strip()
        if value[:1] != "{":
            attributes[name] = value[1:-1] if value else "true"
        elif re.fullmatch(STRING_LITERAL, content):
            attributes[name] = parse_string_literal(content)
        else:
            attributes[name] = content if re.fullmatch(r"true|false|null|-?[\d.]+", content) else value
    attributes.pop("", None)  # A spread, as in {...props}.
    return attributes


def render_component(tag: str, attributes: dict[str, str]) -> str:
    """The visible text of a component, excluding its children."""
    texts = {name: value for name, value in attributes.items() if not re.fullmatch(r"(?s)\{.*\}|true", value)}
    label = next((texts[name] for name in _LABELS if texts.get(name)), "")
    value_type = texts.get("type", "") if label else ""
    if tag in _ADMONITIONS | _CALLOUTS:
        kind = tag if tag in _ADMONITIONS else texts.get("type", "").capitalize()
        label, value_type = ": ".join(dict.fromkeys(filter(None, (kind, label)))), ""
    if not label and "Tab" in tag:
        label = texts.get("value", "")
    if label and "href" in texts:
        label = f"[{label}]({texts['href']})"
    facts = ", ".join(filter(None, [value_type, *_list_facts(tag, attributes)]))
    parts = (label and f"**{label}**", facts and f"({facts})", texts.get("description"))
    return "".join(f"{part} " for part in parts if part)


def _list_facts(tag: str, attributes: dict[str, str]) -> list[str]:
    if "Tab" in tag or tag.islower():  # A tab's `default` only selects it.
        return []
    facts = []
    for name, value in attributes.items():
        is_fact = name in _FACTS or (_FIELD.search(tag) and name not in _NOT_FACTS)
        if is_fact and name.startswith("default") and name != "defaultOpen":
            facts.append(f"default: {value[1:-1] if value.startswith('{') else value}")
        elif is_fact and value != "false" and not value.startswith("{"):
            facts.append(name if value == "true" else f"{name}: {value}")
    return facts
