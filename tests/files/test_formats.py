import codecs
import json
import subprocess
import sys

import pytest

POD = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "é"}}
POD_JSON = json.dumps(POD, ensure_ascii=False)
POD_YAML = "apiVersion: v1\nkind: Pod\nmetadata:\n  name: é\n"


def places(reading):
    return [(document.kind, document.line) for document in reading.documents]


def listed(kind, items):
    return {"apiVersion": "v1", "kind": kind, "items": items}


@pytest.mark.parametrize(
    "text",
    [
        f"{POD_YAML}---\n{POD_YAML}",
        f"%YAML 1.1\n---\n{POD_YAML}...\n--- # second\n{POD_YAML}---\n---\nnull\n---",
        f"{POD_YAML}---\n\ufeff{POD_YAML}",
        f"{POD_JSON}\n{POD_JSON}\n",
        POD_JSON + POD_JSON,
        json.dumps(POD, indent=2) * 2,
        f"{POD_JSON}\n---\n{POD_YAML}",
        json.dumps([POD, POD]),
        f"[{POD_JSON}, {POD_JSON},]",
        json.dumps(listed("List", [POD, listed("List", [POD]), listed("List", None), None])),
        json.dumps(listed("PodList", [POD])) * 2,
        "{apiVersion: v1, kind: Pod, metadata: {name: é}}\n---\n" * 2,
        f"kind: List\nitems:\n  - {POD_JSON}\n# between\n  - {POD_JSON}\n",
        f"kind: List\nitems:\n- &pod {POD_JSON}\n- *pod\n",
        f"pod: &pod {POD_JSON}\nitems:\n- *pod\n- <<: *pod\nkind: List\n",
    ],
)
def test_every_way_to_write_two_objects_gives_those_two(objects, text):
    assert objects(text) == [POD, POD]


@pytest.mark.parametrize("text", [POD_YAML, json.dumps(POD, indent=2, ensure_ascii=False)])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
        (codecs.BOM_UTF32_LE, "utf-32-le"),
        (b"", "utf-16-le"),
        (b"", "utf-16-be"),
    ],
)
def test_encodings_and_line_endings_change_nothing(objects, text, newline, mark, encoding):
    assert objects(mark + text.replace("\n", newline).encode(encoding)) == [POD]


def test_a_document_knows_the_line_where_its_content_starts(piped):
    helm_output = f"---\n# Source: a.yaml\n\n{POD_YAML}---\n# Source: b.yaml\n---\n{POD_YAML}"
    assert places(piped(helm_output)) == [("Pod", 4), ("Pod", 11)]


def test_a_json_line_knows_its_line(piped):
    assert places(piped(f"{POD_JSON}\n\n{POD_JSON}\n")) == [("Pod", 1), ("Pod", 3)]


def test_the_items_of_a_yaml_list_know_their_lines(piped):
    dump = "apiVersion: v1\nitems:\n- metadata:\n    name: a\n- metadata: {}\nkind: NodeList\n"
    assert places(piped(dump)) == [("Node", 3), ("Node", 5)]


def test_the_items_of_a_typed_list_take_their_type_from_it(piped):
    dump = {"apiVersion": "apps/v1", "kind": "DeploymentList", "items": [{"metadata": {}}, POD]}
    found = piped(json.dumps(dump)).documents
    assert [(item.api_version, item.kind) for item in found] == [
        ("apps/v1", "Deployment"),
        ("v1", "Pod"),
    ]


def test_a_kind_that_only_ends_in_list_is_an_object(piped):
    assert places(piped("apiVersion: a/v1\nkind: AllowList\nspec: {}\n")) == [("AllowList", 1)]


def test_an_object_that_only_has_items_is_no_list(objects):
    assert objects("apiVersion: v1\nitems:\n- 1\nkind: Menu\n") == [listed("Menu", [1])]


def test_a_dash_inside_a_quoted_string_starts_no_item(objects):
    (pod,) = objects("kind: PodList\napiVersion: v1\nitems:\n- note: 'a\n- b'\n")
    assert pod == {"note": "a - b"}


def test_a_forgotten_separator_is_worth_a_warning(piped):
    (note,) = piped(POD_YAML + POD_YAML).notes
    assert note.level == "warning"
    assert note.text.startswith("<stdin>:6:")
    assert piped(f"kind: Pod\napiVersion: v1\n---\n{POD_YAML}").notes == []


def test_json_is_read_without_importing_the_yaml_parser():
    script = "import sys, moorage.files as f; f.read(['-']); sys.exit('ryml' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], input=POD_JSON.encode(), check=True)
