import io

import pytest

from moorage.api.errors import InputError
from moorage.files import dump_json, dump_yaml, limits, read
from moorage.files.yaml import parser as yaml_parser

POD = "apiVersion: v1\nkind: Pod\n"


def nested_json(depth):
    brackets = "[" * (depth - 1) + "]" * (depth - 1)
    return f'{{"apiVersion": "v1", "kind": "Pod", "text": "]]\\"]]", "a": {brackets}}}'


NESTINGS = {
    "json": nested_json,
    "json dump": lambda depth: (
        "[" + f"{nested_json(2)}," * 99 + nested_json(depth) + f",{nested_json(2)}" * 300 + "]"
    ),
    "brackets": lambda depth: f"---\n{nested_json(depth)}",
    "dashes": lambda depth: f"{POD}a:\n{'- ' * (depth - 1)}x\n",
    "list item": lambda depth: f"kind: List\nitems:\n- {nested_json(depth)}\n",
}


@pytest.mark.parametrize("nesting", NESTINGS)
def test_nesting_up_to_the_limit_can_be_read_and_written(objects, nesting):
    found = objects(NESTINGS[nesting](limits.MAX_DEPTH))
    assert objects(b"".join(dump_yaml(found))) == objects(b"".join(dump_json(found))) == found


@pytest.mark.parametrize("nesting", NESTINGS)
@pytest.mark.parametrize("depth", [limits.MAX_DEPTH + 1, 5_000, 100_000])
def test_deeper_nesting_is_refused(refusal, nesting, depth):
    assert "256 levels" in refusal(NESTINGS[nesting](depth))


def test_brackets_in_strings_are_not_nesting(fields):
    assert fields(f"a: '{'[' * 1000}'") == {"a": "[" * 1000}


def test_aliases_cannot_build_deeper_nesting(refusal):
    chain = "".join(f"a{level + 1}: &a{level + 1} [*a{level}]\n" for level in range(300))
    assert "256 levels" in refusal(f"{POD}a0: &a0 x\n{chain}")


def test_lists_of_lists_end_somewhere(refusal):
    assert "lists are nested" in refusal("[" * 20 + nested_json(2) + "]" * 20)


def test_a_billion_laughs_are_refused(refusal):
    laughs = "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 10}]\n" for n in range(9))
    assert "aliases expand" in refusal(f"{POD}a0: &a0 lol\n{laughs}")


def test_documents_share_one_allowance_for_aliases(refusal, piped, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ALIAS_BYTES", 1000)
    document = f"{POD}a: &a {'x' * 600}\nb: *a\n---\n"
    assert piped(document).documents
    assert "aliases expand" in refusal(document * 2)


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(10 << 30)
    with pytest.raises(InputError, match="2 GiB"):
        read([tmp_path])


def test_endless_input_is_cut_off(monkeypatch):
    class Endless(io.RawIOBase):
        def read(self, size):
            return b"#" * size

    monkeypatch.setattr(limits, "MAX_INPUT_BYTES", 4 * limits.MIB)
    with pytest.raises(InputError, match="the limit"):
        read(["-"], Endless())


def test_the_limit_on_a_yaml_object_spares_a_list_of_small_ones(refusal, piped, monkeypatch):
    monkeypatch.setattr(yaml_parser, "MAX_YAML_OBJECT_BYTES", 20_000)
    items = "items:\n" + "- metadata: {}\n" * 2000
    assert len(piped(f"apiVersion: v1\nkind: PodList\n{items}").documents) == 2000
    assert "one YAML object" in refusal(POD + items)
