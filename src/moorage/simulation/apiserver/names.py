"""Generated uids and names. The same input always gets the same ones."""

from collections.abc import Iterator
from hashlib import blake2b
from itertools import count

# Kubernetes leaves out vowels, so that no word is spelt by chance.
_ALPHABET = "bcdfghjklmnpqrstvwxz2456789"
_PAIRS = [first + second for first in _ALPHABET for second in _ALPHABET]
_SUFFIXES = len(_ALPHABET) ** 5
_STRIDE = 8_868_113  # This shares no factor with _SUFFIXES, so stepping by it visits every suffix.
_LONGEST_PREFIX = 58


class NameGenerator:
    def __init__(self) -> None:
        self._uid_prefix = ""
        self._serials = count(1)
        self._names: dict[tuple[str, str], Iterator[str]] = {}
        self.reseed("")

    def reseed(self, facts: str) -> None:
        """Make later uids depend on `facts`, so that they differ from those of an earlier plan."""
        seed = _digest(self._uid_prefix + facts).hex()
        self._uid_prefix = f"{seed[:8]}-{seed[8:12]}-4{seed[12:15]}-8{seed[15:18]}-"

    def new_uid(self) -> str:
        return f"{self._uid_prefix}{next(self._serials):012x}"

    def names(self, namespace: str, prefix: str) -> Iterator[str]:
        """Return an iterator of names such as `generateName` gives, which repeats none."""
        key = namespace, prefix[:_LONGEST_PREFIX]
        if key not in self._names:
            self._names[key] = _suffixed(key[1])
        return self._names[key]


def short_hash(text: str) -> str:
    return "".join(_ALPHABET[byte % len(_ALPHABET)] for byte in _digest(text))


def _digest(text: str) -> bytes:
    return blake2b(text.encode(), digest_size=10).digest()


def _suffixed(prefix: str) -> Iterator[str]:
    for number in count(int.from_bytes(_digest(prefix)) % _SUFFIXES, _STRIDE):
        yield (
            f"{prefix}{_PAIRS[number // 19683 % 729]}{_PAIRS[number // 27 % 729]}"
            f"{_ALPHABET[number % 27]}"
        )
