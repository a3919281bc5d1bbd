"""Read YAML into objects, by the fast path where that is safe and otherwise node by node."""

import msgspec
from msgspec import Raw

from moorage.api.meta.objects import Document, Note
from moorage.files.errors import ParseError
from moorage.files.limits import MAX_YAML_OBJECT_BYTES, InputBudget
from moorage.files.objects import Collector, Header, item_type
from moorage.files.yaml.fast_path import FastPath
from moorage.files.yaml.parser import Parser, silenced_stderr
from moorage.files.yaml.pieces import ListLayout, Piece, split_documents, split_list
from moorage.files.yaml.walk import Anchored, walk

_decode_fields = msgspec.json.Decoder(dict[str, Raw] | None).decode
_decode_one_item = msgspec.json.Decoder(tuple[Raw]).decode


def read_yaml(text: bytes, file: str, budget: InputBudget) -> tuple[list[Document], list[Note]]:
    reader = _YamlReader(file, budget)
    notes: list[Note] = []
    with silenced_stderr():
        for document in split_documents(text):
            reader.add(document)
            notes += _missing_separator(document, file)
    return reader.collector.finish(), notes


class _YamlReader:
    def __init__(self, file: str, budget: InputBudget) -> None:
        self.collector = Collector(file)
        self._budget = budget
        self._parser = Parser(file)
        self._fast_path = FastPath(self._parser)

    def add(self, document: Piece) -> None:
        layout = split_list(document)
        if layout:
            alias_bytes = self._budget.alias_bytes
            try:
                if self._add_item_by_item(layout):
                    return
            except ParseError:
                # A cut may have gone through a quoted string, so the document is parsed again as a
                # whole.
                if len(document.text) > MAX_YAML_OBJECT_BYTES:
                    raise
            self._budget.alias_bytes = alias_bytes
        self.collector.add(Raw(self._to_json(document, anchors={})), document.line)

    def _add_item_by_item(self, layout: ListLayout) -> bool:
        """Add a list's items one by one. Return False if it is not such a list after all."""
        anchors: dict[str, Anchored] = {}
        try:
            fields = _decode_fields(self._to_json(layout.head, anchors)) or {}
            items = [
                (_decode_one_item(self._to_json(item, anchors))[0], item.line)
                for item in layout.items
            ]
            fields |= _decode_fields(self._to_json(layout.tail, anchors)) or {}
            header = msgspec.json.decode(msgspec.json.encode(fields), type=Header)
        except msgspec.ValidationError:
            return False
        implied = item_type(header.api_version, header.kind)
        if implied is None or header.items:
            return False
        for index, (value, line) in enumerate(items):
            self.collector.add(value, line, implied, f".items[{index}]")
        return True

    def _to_json(self, piece: Piece, anchors: dict[str, Anchored]) -> bytes:
        self._parser.check_limits(piece)
        return self._fast_path.to_json(piece) or walk(piece, self._parser, anchors, self._budget)


def _missing_separator(document: Piece, file: str) -> list[Note]:
    """Warn of two objects with no `---` between them, of which kubectl would lose the first."""
    first = -1 if document.text.startswith(b"kind:") else document.text.find(b"\nkind:")
    second = document.text.find(b"\nkind:", first + 1)
    if second < 0:
        return []
    text = (
        f"{file}:{document.line_at(second + 1)}: a second `kind` in one document. As in kubectl, "
        "later keys replace earlier ones. If these are two objects, put `---` between them."
    )
    return [Note("warning", text)]
