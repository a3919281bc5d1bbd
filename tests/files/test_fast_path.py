"""The fast ways of reading YAML agree with the thorough one."""

import random

import msgspec
import pytest

from moorage.api.errors import InputError
from moorage.files.yaml import reader as yaml_reader
from moorage.files.yaml.reader import FastPath

ORDINARY = [
    "web",
    "80",
    "-3",
    "0.5",
    "true",
    "null",
    "100m",
    "a b",
    "'yes'",
    '"1"',
    "{}",
    "10.0.0.1",
]
ODD = [
    *("yes", "n", "Off", "~", "NULL", "True", "nan", "inf", "-Infinity", "0644", "0x1F", "1_0"),
    *("1e3", "1.0", "1.", ".5", "-0", "+1", "12345678901234567890123", "1:30", "1e", "0b2"),
    *("&x 1", "&x [on]", "*x", "<<", "!!str 1", "! 1", "a, yes", "a &b", "a #c: no", "", "-"),
    *(r'"\e"', r'"\xe9"', r'"\ue000"', "\ue000", '"a: yes, b"', "'- 0644'", '{"a":no}', "é"),
]


def scalar(chance):
    return chance.choice(ODD if chance.random() < 0.1 else ORDINARY)


def flow(chance):
    gap = chance.choice([",", ", ", " ,\t", ",\n" + " " * 12, ",\n"])
    if chance.random() < 0.5:
        return f"[{gap.join(scalar(chance) for _ in range(3))}]"
    return f"{{{gap.join(f'{key(chance)}: {scalar(chance)}' for _ in range(2))}}}"


def key(chance):
    return chance.choice(ODD if chance.random() < 0.05 else ["a", "b", "c", "80"])


def value(chance, depth):
    """What follows a key's colon or an item's dash."""
    newline = "\n" + "  " * depth
    match chance.randrange(7 if depth < 5 else 4):
        case 0:
            return " " + flow(chance)
        case 1:
            lines = [chance.choice(["", "- ", "k: ", "x, "]) + chance.choice(ODD) for _ in range(2)]
            return newline.join([chance.choice([" |", " |-", " >"]), *lines])
        case 2 | 3:
            return chance.choice([" ", " ", newline]) + scalar(chance) + chance.choice(["", " # c"])
        case 4:
            return "".join(f"{newline}-{value(chance, depth + 1)}" for _ in range(2))
        case _:
            return "".join(f"{newline}{key(chance)}:{value(chance, depth + 1)}" for _ in range(2))


def random_list(seed):
    chance = random.Random(seed)
    items = "".join(f"- spec:{value(chance, 2)}\n" for _ in range(2))
    return f"apiVersion: v1\nfirst: &x {{p: 1}}\nitems:\n{items}kind: PodList\n"


def test_shortcuts_never_change_the_result(objects, monkeypatch):
    def outcome(text):
        try:
            return msgspec.json.encode(objects(text))
        except InputError:
            return None

    texts = [random_list(seed) for seed in range(2000)]
    fast = list(map(outcome, texts))
    monkeypatch.setattr(FastPath, "to_json", lambda self, piece: None)
    monkeypatch.setattr(yaml_reader, "split_list", lambda document: None)
    for text, result in zip(texts, fast, strict=True):
        assert result == outcome(text), text
    assert fast.count(None) < len(texts) / 2


def test_an_ordinary_dump_is_not_walked_even_with_scripts_in_it(fields, monkeypatch):
    monkeypatch.setattr(yaml_reader, "walk", lambda *_: pytest.fail("walked"))
    body = 'status: "True"\ncpu: 0.5\nscript: |\n  case $1 in\n  *) debug: yes\n  mode: 0644\n'
    assert fields(body)["script"] == "case $1 in\n*) debug: yes\nmode: 0644\n"
