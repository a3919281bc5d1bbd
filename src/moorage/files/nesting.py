"""Refusing JSON that is nested too deep, without decoding it."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate

from moorage.api.meta.documents import Document
from moorage.files.limits import MAX_DEPTH, too_deep

_BATCH = 256
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"')
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_STEP = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}


def check_nesting(documents: Sequence[Document]) -> None:
    for start in range(0, len(documents), _BATCH):
        for document in _rich_in_brackets(documents[start : start + _BATCH]):
            brackets = _STRING.sub(b"", document.json).translate(None, _NOT_BRACKETS)
            if max(accumulate(map(_STEP.__getitem__, brackets))) > MAX_DEPTH:
                raise too_deep(document.origin)


def _rich_in_brackets(batch: Sequence[Document]) -> Iterator[Document]:
    """The few documents that open enough brackets to be too deep at all."""
    texts = [document.json for document in batch]
    if len(batch) < _BATCH:
        counts = [text.count(b"{") + text.count(b"[") for text in map(bytes, texts)]
    else:
        import numpy as np  # Several times as fast as `count`, which a large dump notices.

        # "[" and "{" differ in one bit.
        openings = np.flatnonzero(np.frombuffer(b"".join(texts), np.uint8) | 0x20 == ord("{"))
        ends = np.cumsum(list(map(len, texts)))
        counts = np.diff(np.searchsorted(openings, ends), prepend=0).tolist()
    return (document for document, count in zip(batch, counts, strict=True) if count > MAX_DEPTH)
