import json
import random

import pytest
import yaml

from moorage.files import dump_json, dump_yaml, dump_yaml_documents

AWKWARD = [
    *("yes", "n", "~", "", "null", "123e45", "0644", "0x1F", "0b-1", "1_000", "1:30", "1.5", "-1"),
    *(".inf", "nan", "2025-01-01", "2025-01-01T00:00:00Z", "=", "<<", "-", "---", "...", "- a"),
    *("a: b", "a:", "a #b", " a", "a ", "*a", "&a", "!a", "%a", "@a", "|", ">", "?", "[", "{"),
    *("'", '"', "\\", "\\xe9", "x{{ .Values.a }}", "a\nb", "a\n", "a\n\n", "\n", "a\n  b\n\nc"),
    *("\t", "\r", "\0", "\x1b[31m", "\x7f", "\x85", "\x9b", "\xa0", "\u2028", "\u202e", "\ufeff"),
    *("é", "😀", "\ue000", "\uffff", "k" * 1100, "web", "--port=80", "#"),
]
OTHERS = [None, True, False, 0, -7, 2**63 - 1, 0.5, 1e21, 1.5e-9, 1e-7]


def random_value(chance, depth):
    def text():
        return "".join(chance.choices(AWKWARD, k=chance.choice([1, 1, 2, 3])))

    size = chance.randrange(4)
    match chance.randrange(5 if depth else 3):
        case 0:
            return chance.choice(OTHERS)
        case 1 | 2:
            return text()
        case 3:
            return [random_value(chance, depth - 1) for _ in range(size)]
        case _:
            return {text(): random_value(chance, depth - 1) for _ in range(size)}


def sample(spec):
    return {"apiVersion": "example.com/v1", "kind": "Sample", "spec": spec}


def samples():
    specs = [random_value(random.Random(seed), depth=4) for seed in range(600)]
    return [sample(spec) for spec in [{text: text for text in AWKWARD}, AWKWARD, OTHERS, *specs]]


def written(dump, items):
    return b"".join(dump(iter(items))).decode()


@pytest.mark.parametrize("dump", [dump_json, dump_yaml, dump_yaml_documents])
def test_output_reads_back_as_the_same_objects(objects, dump):
    assert objects(written(dump, samples())) == samples()


def test_other_parsers_read_the_same_objects():
    assert json.loads(written(dump_json, samples()))["items"] == samples()
    assert yaml.safe_load(written(dump_yaml, samples()))["items"] == samples()
    assert list(yaml.safe_load_all(written(dump_yaml_documents, samples()))) == samples()


@pytest.mark.parametrize("dump", [dump_json, dump_yaml, dump_yaml_documents])
def test_output_cannot_command_a_terminal(dump):
    assert not set(written(dump, samples())) & set("\0\r\x1b\x7f\x85\x9b\u202e")


@pytest.mark.parametrize("dump", [dump_json, dump_yaml])
def test_no_objects_make_an_empty_list(dump):
    assert yaml.safe_load(written(dump, [])) == {"apiVersion": "v1", "kind": "List", "items": []}


def test_json_is_laid_out_as_usual():
    items = [sample({"a": [1, {}]})] * 300
    whole = {"apiVersion": "v1", "kind": "List", "items": items}
    assert written(dump_json, items) == json.dumps(whole, indent=2) + "\n"


def test_yaml_is_laid_out_as_kubectl_does():
    spec = {"ports": [{"name": "http", "port": 80}], "hash": "123e45", "run": "a\nb\n", "env": []}
    assert written(dump_yaml, [sample(spec)]).splitlines() == [
        "apiVersion: v1",
        "kind: List",
        "items:",
        "- apiVersion: example.com/v1",
        "  kind: Sample",
        "  spec:",
        "    ports:",
        "    - name: http",
        "      port: 80",
        '    hash: "123e45"',
        "    run: |",
        "      a",
        "      b",
        "    env: []",
    ]
