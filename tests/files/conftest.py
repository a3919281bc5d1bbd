import io

import msgspec
import pytest

from moorage.api.errors import InputError
from moorage.files import read

HEADER = "apiVersion: example.com/v1\nkind: Sample\n"


@pytest.fixture
def piped():
    """Read text or bytes as standard input."""

    def reading(data):
        return read(["-"], io.BytesIO(data.encode() if isinstance(data, str) else data))

    return reading


@pytest.fixture
def objects(piped):
    return lambda data: [msgspec.json.decode(found.json) for found in piped(data).documents]


@pytest.fixture
def fields(objects):
    """Read YAML as the body of an object, from line 3 on."""

    def body(text):
        (found,) = objects(HEADER + text)
        del found["apiVersion"], found["kind"]
        return found

    return body


@pytest.fixture
def refusal(piped):
    def message(data):
        with pytest.raises(InputError) as caught:
            piped(data)
        return str(caught.value)

    return message
