"""Claims and volumes, with the choices made for claims that are not yet bound."""

from typing import NamedTuple, TypeVar

from moorage.api.core import storage
from moorage.api.core.storage import PersistentVolume, PersistentVolumeClaim
from moorage.api.meta.objects import Key, Object

K = TypeVar("K")
T = TypeVar("T", bound=Object)

_CSIObject = storage.CSINode | storage.CSIDriver | storage.CSIStorageCapacity
StorageObject = PersistentVolumeClaim | PersistentVolume | storage.StorageClass | _CSIObject


class VolumeChoice(NamedTuple):
    """Pairs a claim with a volume. If that is None, one is to be provisioned for the node."""

    claim: PersistentVolumeClaim
    node: str
    volume: PersistentVolume | None


class Storage:
    def __init__(self) -> None:
        self.revision = 0
        self.supply_revision = 0  # It rises when an unclaimed volume appears or changes.
        self.claims: dict[Key, PersistentVolumeClaim] = {}
        self.volumes: dict[str, PersistentVolume] = {}
        self.classes: dict[str, storage.StorageClass] = {}
        self.node_drivers: dict[str, storage.CSINode] = {}
        self.drivers: dict[str, storage.CSIDriver] = {}
        self.capacities: dict[Key, storage.CSIStorageCapacity] = {}
        self.choices: dict[Key, VolumeChoice] = {}
        self._unclaimed: dict[str, PersistentVolume] = {}
        self._prebound: dict[Key, PersistentVolume] = {}
        self._chosen: set[str] = set()

    def set(self, item: StorageObject, exists: bool) -> None:
        self.revision += 1
        match item:
            case PersistentVolumeClaim():
                _keep(self.claims, item.key, item, exists)
            case PersistentVolume():
                self._set_volume(item, exists)
            case storage.StorageClass():
                _keep(self.classes, item.name, item, exists)
            case storage.CSINode():
                _keep(self.node_drivers, item.name, item, exists)
            case storage.CSIDriver():
                _keep(self.drivers, item.name, item, exists)
            case storage.CSIStorageCapacity():
                _keep(self.capacities, item.key, item, exists)

    def volume_for(self, claim: PersistentVolumeClaim) -> PersistentVolume | None:
        """Return the volume that is pre-bound to an unbound claim or chosen for it, if any."""
        prebound = self._prebound.get(claim.key)
        if prebound and prebound.suits(claim):
            return prebound
        choice = self.choices.get(claim.key)
        return choice.volume if choice else None

    def node_for(self, claim: PersistentVolumeClaim) -> str:
        """Return the node that an unbound claim's volume is being provisioned for, if any."""
        choice = self.choices.get(claim.key)
        return claim.selected_node or (choice.node if choice and not choice.volume else "")

    def unclaimed_volumes(self, claim: PersistentVolumeClaim) -> list[PersistentVolume]:
        """Return the volumes that suit a claim, smallest first, even if chosen for another."""
        suitable = (volume for volume in self._unclaimed.values() if volume.suits(claim))
        return sorted(suitable, key=lambda volume: (volume.size, volume.name))

    def is_free(self, volume: PersistentVolume) -> bool:
        return volume.name in self._unclaimed and volume.name not in self._chosen

    def choose(self, choice: VolumeChoice) -> None:
        self.revision += 1
        self.choices[choice.claim.key] = choice
        if choice.volume:
            self._chosen.add(choice.volume.name)

    def unchoose(self, choice: VolumeChoice) -> None:
        if self.choices.get(choice.claim.key) is choice:
            self.revision += 1
            del self.choices[choice.claim.key]
            if choice.volume:
                self._chosen.discard(choice.volume.name)

    def _set_volume(self, volume: PersistentVolume, exists: bool) -> None:
        before = self.volumes.get(volume.name)
        if before and before.claim:
            key = before.claim.namespace, before.claim.name
            if self._prebound.get(key) is before:
                del self._prebound[key]
        _keep(self.volumes, volume.name, volume, exists)
        _keep(self._unclaimed, volume.name, volume, exists and not volume.claim)
        self.supply_revision += exists and not volume.claim
        if exists and volume.claim:
            self._prebound[volume.claim.namespace, volume.claim.name] = volume


def _keep(objects: dict[K, T], key: K, item: T, exists: bool) -> None:
    if exists:
        objects[key] = item
    else:
        objects.pop(key, None)
