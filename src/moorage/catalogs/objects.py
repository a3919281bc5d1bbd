"""Wraps instance types in an InstanceCatalog object."""

from collections.abc import Iterable

import msgspec

from moorage.api.meta.documents import Json
from moorage.api.moorage.instance_catalog import (
    PRICES,
    CatalogSpec,
    InstanceCatalog,
    InstanceTypeSpec,
    ZoneSpec,
)

_PART_OF = "moorage.dev/catalog"  # All objects that were built together share this label.


def catalog_object(
    name: str,
    types: Iterable[InstanceTypeSpec],
    *,
    prices: str,
    zones: Iterable[ZoneSpec] = (),
    part_of: str = "",
) -> Json:
    labels = {"labels": {_PART_OF: part_of}} if part_of else {}
    spec = msgspec.json.encode(CatalogSpec(tuple(types), tuple(zones)))
    return {
        "apiVersion": InstanceCatalog.kind.api_version,
        "kind": InstanceCatalog.kind.name,
        "metadata": {"name": name, **labels, "annotations": {PRICES: prices}},
        "spec": msgspec.json.decode(spec),
    }
