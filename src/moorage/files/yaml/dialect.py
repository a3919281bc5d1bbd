"""Rewrite the YAML that kubectl accepts but that rapidyaml, a YAML 1.2 parser, refuses or misreads.

The common case is a closing bracket, or the rest of a quoted string, that is not indented beyond
its key. Every line stays where it was, so errors still name the right one.
"""

import re

_MAX_INDENTATION = 256

_QUOTED = rb""" "(?:[^"\\]++|\\[\s\S])*+" | '(?:[^']++|'')*+' """
_PROPERTIES = rb"(?: [&!]\S*+ [ \t]*+ )*+"
# This matches a line in block context, up to where its value starts.
_LEAD = re.compile(
    rb"[ ]*+ (?P<dashes> (?:[-?:](?=\s)[ \t]*+)*+ )"
    rb"(?P<key> %b (?: %b | [^\s\#\"'\[{|>] (?:[^\s:]++|:(?!\s)|[ \t]++(?!\#))*+ )"
    rb"[ \t]*+ :(?=\s) )? (?P<gap> [ \t]*+ ) %b" % (_PROPERTIES, _QUOTED, _PROPERTIES),
    re.VERBOSE,
)
_FLOW_TOKEN = re.compile(
    rb"%b | \#.*+ | [\[\]{},:?] | [&!][^\s\[\]{},]*+ | \s++"
    rb"| (?:[^\s\[\]{},:]++ | :(?!\s) | \s++(?![\#\[\]{},]))++" % _QUOTED,
    re.VERBOSE,
)
_LINE_START = re.compile(rb"\n[ \t]*+(?=\S)")
_ESCAPE = re.compile(rb"\\(?:x([89a-fA-F][0-9a-fA-F])|[\s\S])")
_HIGH_BYTE_ESCAPE = re.compile(rb"\\x[89a-fA-F]")
_TRAILING_TAB = re.compile(rb"\t *+[,\]}#\n]")
_DEPTH_CHANGE = {b"[": 1, b"{": 1, b"]": -1, b"}": -1}


def would_be_misread(text: bytes) -> bool:
    r"""rapidyaml takes `"\xe9"` for a byte, not for é, and keeps the tab in `[8<tab>]`."""
    if b"\t" in text and _TRAILING_TAB.search(text):
        return True
    return b"\\" in text and _HIGH_BYTE_ESCAPE.search(text) is not None


def respell(text: bytes) -> bytes:
    """Return YAML that rapidyaml reads as kubectl would read `text`."""
    parts: list[bytes] = []
    position = 0
    parent_column = -1
    while position < len(text) and (lead := _LEAD.match(text, position)):
        if lead["key"]:
            parent_column = lead.start("key") - position
        elif lead["dashes"]:
            parent_column = lead.start("dashes") + len(lead["dashes"].rstrip()) - 1 - position
        parts.append(_respell_lead(lead))
        position = lead.end()
        first = text[position : position + 1]
        if first in (b"[", b"{", b'"', b"'"):
            value, position = _respell_flow(text, position)
            indentation = b" " * min(parent_column + 1, _MAX_INDENTATION)
            parts.append(_LINE_START.sub(b"\n" + indentation, value))
            if text.startswith(b"#", position):
                parts.append(b" ")
        end = _end_of_line(text, position)
        if first not in b"[{\"'#\n":
            end = _end_of_scalar(text, end, parent_column)
        parts.append(text[position:end])
        position = end
    return b"".join(parts)


def _respell_lead(lead: re.Match[bytes]) -> bytes:
    if not lead["key"]:
        return lead[0]
    text = lead.string
    key = _respell_token(lead["key"]) if lead["key"].startswith(b'"') else lead["key"]
    gap = lead["gap"].replace(b"\t", b" ")
    return text[lead.start() : lead.start("key")] + key + gap + text[lead.end("gap") : lead.end()]


def _respell_flow(text: bytes, position: int) -> tuple[bytes, int]:
    """Return one quoted string or bracketed collection, rewritten, and the offset of its end."""
    tokens = []
    depth = 0
    while token := _FLOW_TOKEN.match(text, position):
        tokens.append(_respell_token(token[0]))
        position = token.end()
        depth += _DEPTH_CHANGE.get(token[0], 0)
        if depth <= 0:
            break
    return b"".join(tokens), position


def _respell_token(token: bytes) -> bytes:
    if token.startswith(b'"'):
        return _ESCAPE.sub(_respell_escape, token)
    if token.startswith(b"#"):
        return b" " + token
    if token.isspace():
        return token.replace(b"\t", b" ")
    return b'"-"' if token == b"-" else token


def _respell_escape(escape: re.Match[bytes]) -> bytes:
    if escape[1]:
        return b"\\u00" + escape[1]
    return b"'" if escape[0] == b"\\'" else escape[0]


def _end_of_line(text: bytes, position: int) -> int:
    return text.find(b"\n", position) + 1 or len(text)


def _end_of_scalar(text: bytes, position: int, parent_column: int) -> int:
    """Pass over the further lines of a plain or block scalar, where quotes mean nothing."""
    while position < len(text):
        end = _end_of_line(text, position)
        line = text[position:end]
        if not line.isspace() and len(line) - len(line.lstrip(b" ")) <= parent_column:
            break
        position = end
    return position
