import os

import pytest

from moorage.api.errors import InputError
from moorage.files import read

POD = "apiVersion: v1\nkind: Pod\n"


@pytest.mark.parametrize(
    ("text", "place", "advice"),
    [
        (f"{POD}a:\n\tb: 1\n", ":4:", "not tabs"),
        (f"```yaml\n{POD}```\n", ":2:", "Markdown fence"),
        (f"// web\n{POD}", ":2:", "`//` comment"),
        ("apiVersion: v1\nkind:\xa0Pod\n", ":2:", "no-break spaces"),
        (f"{POD}---\n{POD}a: b: c\n", ":6:", "quote values"),
        (f'{POD}a: "x\n', ":3:", "Close the quote"),
        (f"{POD}a: [1\n", ":3:", "Close the quote or bracket"),
        (f'{POD}a: "C:\\dir"\n', ":3:", "Double the backslash"),
        (f'{POD}a: "\\ud83d\\ude00"\n', ":1:", "not a character"),
        (f"{POD}a: &x 1\n---\n{POD}b: *x\n", ":7:", "same document"),
        (f"{POD}a: &x [*x]\n", ":3:", "has no anchor"),
        (f"{POD}<<: 1\n", ":3:", "merges only mappings"),
        (f"{POD}a: .inf\n", ":3:", "Quote it"),
        (f"{POD}a: !!int many\n", ":3:", "remove the tag"),
        (f"{POD}~: 1\n", ":1:", "Quote it"),
        ("kind: List\nitems:\n- a: 1\n- b: c: d\n", ":4:", "invalid YAML"),
        ("kind: List\nitems:\n- metadata: {}\n", ":3: items[0]:", "Add apiVersion and kind"),
        ("kind: List\nitems: {a: 1}\n", ":1: items:", "list of objects"),
        ("kind: Pod\nmetadata: {}\n", ":1:", "no apiVersion"),
        ("apiVersion: v1\n", ":1:", "no kind"),
        ("apiVersion: 1\nkind: Pod\n", ":1:", "must be strings"),
        (f"{POD}---\nThank you for installing\n", ":4:", "Remove it"),
        (f"replicas: 3\n---\n{POD}", ":1:", "not a Kubernetes object"),
        ('{"kind": "Pod",\n"a": 1 "b": 2}', ":2:", "invalid JSON"),
        ('{"kind": "List", "items": [\n{"a": 1},\n', ":2:", "cut short"),
        ('{"kind": "List", "items": [null, {}]}', ": items[1]:", "Add apiVersion and kind"),
        (f"{POD}a: é\n".encode("latin-1"), ":3:", "Save it as UTF-8"),
        (POD.encode("utf-16") + b"\x00", ":3:", "not valid UTF-16"),
        (b"\x1f\x8b\x08\x00\x00\x00\x00\x00", ":", "binary"),
        ("", ":", "no Kubernetes objects"),
        ("# nothing\n---\n", ":", "no Kubernetes objects"),
        ("kind: List\nitems: []\n", ":", "no Kubernetes objects"),
    ],
)
def test_a_refusal_names_the_place_and_the_fix(refusal, text, place, advice):
    message = refusal(text)
    assert message.startswith(f"<stdin>{place} ")
    assert advice in message


@pytest.mark.parametrize(
    "line",
    [
        "replicas: {{ .Values.replicas }}",
        "replicas: {{ replicas }}",
        "name: {{ .Release.Name }}-web",
        "name: web-{{ .Release.Name }}",
        "{{- if .Values.enabled }}\na: 1\n{{- end }}",
        "{{- end }}",
        'labels: {{- include "labels" . | nindent 4 }}',
    ],
)
def test_an_unrendered_template_says_to_run_helm(refusal, line):
    message = refusal(f"{POD}{line}\n")
    assert message.startswith("<stdin>:3: ")
    assert "helm template" in message


@pytest.mark.parametrize(
    "body",
    [
        "a: '{{ .Values.x }}'",
        "a: |\n  {{ if $value }}{{ .Values.x }}",
        "a: Pod {{ $labels.pod }} is down",
        "a: web-{{ .Values.x }}\nresourceVersion: '1'",
    ],
)
def test_braces_that_are_data_are_kept(fields, body):
    assert "{{" in fields(body)["a"]


def test_braces_in_a_string_are_not_blamed_for_another_mistake(refusal):
    assert "helm" not in refusal(f"{POD}a: |\n  {{{{ $value }}}}\nb: 1\nc: d: e\n")


def test_the_parser_prints_nothing_and_gives_stderr_back(refusal, capfd):
    refusal(f"{POD}a: b: c\n")
    os.write(2, b"ours")
    assert capfd.readouterr() == ("", "ours")


@pytest.mark.parametrize(("path", "advice"), [("absent.yaml", "no such file"), ("", "is empty")])
def test_a_path_that_leads_nowhere_is_refused(path, advice):
    with pytest.raises(InputError, match=advice):
        read([path])
