"""Add a finalizer to a ResourceClaim that no patch can change.

The API server compares a claim's opaque parameters byte for byte, and a patch rewrites their
spacing. So a claim that was created with spaces in them is refused as changed. Only protobuf shows
the stored bytes, and since its messages merge when they are joined, they need not be understood.
"""

from http import HTTPStatus

from moorage.api.actions import Action, Patch
from moorage.api.resource.claims import DELETE_PROTECTION, ResourceClaim
from moorage.kube.client.rest import ApiError

PROTOBUF = "application/vnd.kubernetes.protobuf"
_MAGIC = b"k8s\0"
# The numbers of the fields: of the envelope, of an object, and of its metadata.
_RAW = 2
_METADATA = 1
_UID, _RESOURCE_VERSION, _FINALIZERS = 5, 6, 14


def is_refused_for_spacing(action: Action, error: ApiError) -> bool:
    is_of_claim = isinstance(action.target, ResourceClaim)
    is_immutable = error.status == HTTPStatus.UNPROCESSABLE_ENTITY and "immutable" in str(error)
    return is_of_claim and is_immutable and isinstance(action, Patch) and not action.status


def with_finalizer(stored: bytes, uid: str, version: str) -> bytes:
    """Return the body of a PUT that adds the finalizer, if the claim still has that version."""
    added = (_UID, uid), (_RESOURCE_VERSION, version), (_FINALIZERS, DELETE_PROTECTION)
    metadata = _field(_METADATA, b"".join(_field(number, text.encode()) for number, text in added))
    parts, position = [_MAGIC], len(_MAGIC)
    while stored.startswith(_MAGIC) and position < len(stored):  # Each field has a length.
        tag, position = _read_varint(stored, position)
        length, position = _read_varint(stored, position)
        value, position = stored[position : position + length], position + length
        parts.append(_field(tag >> 3, value + metadata if tag >> 3 == _RAW else value))
    if position != len(stored) or len(parts) == 1:
        raise ApiError(0, "The answer is not in Kubernetes' protobuf encoding", sent=False)
    return b"".join(parts)


def _field(number: int, value: bytes) -> bytes:
    return _varint(number << 3 | 2) + _varint(len(value)) + value


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _read_varint(data: bytes, position: int) -> tuple[int, int]:
    """Return a number and the position after it, which is past the end if the data is cut short."""
    number = 0
    for index, byte in enumerate(data[position : position + 10]):
        number |= (byte & 127) << 7 * index
        if byte < 128:
            return number, position + index + 1
    return 0, len(data) + 1
