"""How a made object names its maker."""

from moorage.api.meta.documents import Json
from moorage.api.meta.objects import Object


def controller_reference(owner: Object) -> Json:
    return {
        "apiVersion": owner.kind.api_version,
        "kind": owner.kind.name,
        "name": owner.name,
        "uid": owner.uid,
        "controller": True,
        "blockOwnerDeletion": True,
    }
