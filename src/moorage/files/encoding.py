"""Whatever an editor or a shell saved, as valid UTF-8."""

import codecs

from moorage.api.errors import InputError
from moorage.files.errors import BinaryError
from moorage.files.limits import MIB

SNIFFED_BYTES = 4096

# UTF-32 LE comes first because its mark starts with that of UTF-16 LE.
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def detect_encoding(data: bytes, file: str) -> str:
    """Name the encoding from the first bytes, or refuse them as binary."""
    for mark, encoding in _BYTE_ORDER_MARKS:
        if data.startswith(mark):
            return encoding
    start = data[:SNIFFED_BYTES]
    if b"\0" not in start:
        return "utf-8"
    # Manifests are mostly ASCII, which in UTF-16 has a zero in every other byte.
    even_zeros, odd_zeros = start[0::2].count(0), start[1::2].count(0)
    if max(even_zeros, odd_zeros) > len(start) // 4 > 8 * min(even_zeros, odd_zeros):
        return "utf-16-be" if even_zeros > odd_zeros else "utf-16-le"
    raise BinaryError(f"{file}: this is binary data, not YAML or JSON. If it is packed, unpack it.")


def to_utf8(data: bytes, file: str) -> bytes:
    """The text without a byte order mark. Plain UTF-8 is checked, but not copied."""
    encoding = detect_encoding(data, file)
    if encoding == "utf-8":
        _check_utf8(data, file)
        return data.removeprefix(codecs.BOM_UTF8)
    try:
        return data.decode(encoding).encode().removeprefix(codecs.BOM_UTF8)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise _badly_encoded(file, line, encoding) from None


def _check_utf8(data: bytes, file: str) -> None:
    if data.isascii():
        return
    # In slices, since one emoji would make a decoded dump take four bytes a character.
    checked = 0
    try:
        while checked < len(data):
            end = checked + MIB
            checked += codecs.utf_8_decode(data[checked:end], "strict", end >= len(data))[1]
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, checked + error.start) + 1
        raise _badly_encoded(file, line, "utf-8") from None


def _badly_encoded(file: str, line: int, encoding: str) -> InputError:
    return InputError(f"{file}:{line}: this is not valid {encoding.upper()}. Save it as UTF-8.")
