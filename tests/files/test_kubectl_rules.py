"""Every expected value here is what `kubectl patch --local -o json` 1.34 prints."""

import pytest

SCALARS = [
    *((word, True) for word in ("y", "Y", "yes", "YES", "on", "On", "True")),
    *((word, False) for word in ("n", "N", "no", "No", "off", "OFF", "FALSE")),
    *((word, None) for word in ("", "~", "null", "Null", "!!null ''")),
    *((word, word) for word in ("yEs", "nan", "inf", "infinity", "=", "<<", "_1", "._5", "1e")),
    *((word, word) for word in ("1:30", "2001-01-01", "2025-01-01T00:00:00Z", "1.2.3", "1e999")),
    ("0644", 420),
    ("0o17", 15),
    ("08", 8),
    ("0x1F", 31),
    ("-0b11", -3),
    ("1_000", 1000),
    ("+1", 1),
    ("-0", 0),
    ("1e3", 1000),
    ("1.0", 1),
    ("1.", 1),
    (".5", 0.5),
    ("1.10", 1.1),
    ("1_0.5", 10.5),
    ("123e45", 1.23e47),
    ("9223372036854775807", 2**63 - 1),
    ("'yes'", "yes"),
    ('"0644"', "0644"),
    ("|-\n  12", "12"),
    ("!!str 1", "1"),
    ("!!str", ""),
    ("!!int '1'", 1),
    ("!!float 1", 1),
    ("!!bool 'yes'", True),
    ("!!binary aGk=", "hi"),
    ("!custom 1", "1"),
    ("!<tag:yaml.org,2002:int> '3'", 3),
    (r'"\e\0\xe9\x85\_\U0001F600"', "\x1b\0é\x85\xa0😀"),
    (r"'\xe9'", r"\xe9"),
    (r'"\\xe9"', r"\xe9"),
]

KEYS = [
    ("on", "true"),
    ("n", "false"),
    ("'on'", "on"),
    ("80", "80"),
    ("0x10", "16"),
    ("1.0", "1"),
    ("1e3", "1000"),
    ("1000000.0", "1e+06"),
    ("3.14159265358979", "3.1415927"),
    (".inf", ".inf"),
    ('"<<"', "<<"),
]

BODIES = [
    ("a: {p: 1}\na: {q: 2}", {"a": {"q": 2}}),
    ("a: &x [1]\nb: *x", {"a": [1], "b": [1]}),
    ("&x a: 1\nb: *x", {"a": 1, "b": "a"}),
    ("a: &x b\n*x : 1", {"a": "b", "b": 1}),
    (
        "a: &x {p: 1, q: 1}\nb: {p: 2, <<: *x, q: 3}",
        {"a": {"p": 1, "q": 1}, "b": {"p": 1, "q": 3}},
    ),
    ("a: {<<: [{p: 1}, {p: 2, q: 2}]}", {"a": {"p": 1, "q": 2}}),
    ("a: |\n  b: yes\n  *) 0644", {"a": "b: yes\n*) 0644\n"}),
    ("a: >\n  x\n  z\n", {"a": "x z\n"}),
    ('a: {"b":yes}', {"a": {"b": True}}),
    ("a: [8\t, 9\t]\nb: 7\t", {"a": [8, 9], "b": 7}),
    # YAML 1.2 forbids the rest.
    ("a:\n  b: [\n    1,\n    2\n  ]", {"a": {"b": [1, 2]}}),
    (
        "a:\n- b: {\n  c: it's, # ]\n  d: 'x]'\n}\n  e: 1",
        {"a": [{"b": {"c": "it's", "d": "x]"}, "e": 1}]},
    ),
    ("a:\n  b: 'x\nz'", {"a": {"b": "x z"}}),
    ('a:\n- b: "x\\\n  z"', {"a": [{"b": "xz"}]}),
    ("a: |\n  b: [\n  'c\nd: [\n]", {"a": "b: [\n'c\n", "d": []}),
    ("a:\tb", {"a": "b"}),
    ('a: "x"#comment', {"a": "x"}),
    ("a: [cat, -]", {"a": ["cat", "-"]}),
]


@pytest.mark.parametrize(("text", "value"), SCALARS)
def test_a_scalar_means_what_it_means_to_kubectl(fields, text, value):
    assert repr(fields(f"a: {text}\n")["a"]) == repr(value)


@pytest.mark.parametrize(("text", "key"), KEYS)
def test_a_key_becomes_the_string_that_kubectl_makes_of_it(fields, text, key):
    assert fields(f"a:\n  {text}: 1\n") == {"a": {key: 1}}


@pytest.mark.parametrize(("text", "body"), BODIES)
def test_structure_is_read_as_kubectl_reads_it(fields, text, body):
    assert fields(text) == body
