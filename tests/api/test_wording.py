import pytest

from moorage.api.wording import listed, rounded, some


@pytest.mark.parametrize(
    ("resource", "amount", "text"),
    [
        ("cpu", 0, "0"),
        ("cpu", 250, "250m"),
        ("cpu", 1570, "1.57"),
        ("cpu", 10_000, "10"),
        ("cpu", 99_999, "100"),
        ("cpu", 12_345_678, "12,346"),
        ("memory", 1, "1B"),
        ("memory", 1536 * 2**20, "1.5Gi"),
        ("memory", 2**40, "1Ti"),
        ("nvidia.com/gpu", 2048, "2,048"),
    ],
)
def test_amounts_are_rounded_in_the_units_of_a_manifest(resource, amount, text):
    assert rounded(resource, amount) == text


def test_cpu_and_memory_are_listed_first():
    assert listed({"a.io/x": 1, "memory": 1024, "cpu": 1000}) == "cpu 1, memory 1Ki, a.io/x 1"


def test_a_long_list_says_how_many_it_leaves_out():
    assert [some("abcde"[:n]) for n in (1, 3, 5)] == ["a", "a, b and c", "a, b, c and 2 more"]
