"""A small blocking client, for setting a sandbox up and for its stand-ins."""

import json
import ssl
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http import HTTPStatus
from http.client import HTTPException, HTTPResponse, HTTPSConnection
from pathlib import Path
from typing import Any

from moorage.api.documents import Json
from moorage.sandbox.errors import RequestError, SandboxError
from moorage.sandbox.supervisor import LOOPBACK

_REQUEST_SECONDS = 60
_WATCH_SECONDS = 30
_PRESENT = ("ADDED", "MODIFIED")


class Client:
    """Raises `RequestError` if the server refuses, and `SandboxError` if it does not answer."""

    def __init__(self, port: int, certificate: Path, token: str) -> None:
        self._port = port
        self._trust = ssl.create_default_context(cafile=certificate)
        self._token = token

    def request(self, method: str, path: str, body: object = None) -> Any:
        """A PATCH is a merge patch."""
        with self._open(method, path, body) as response:
            return _read(response)

    def create_if_absent(self, collection: str, body: Json) -> bool:
        """Whether it was absent."""
        try:
            self.request("POST", collection, body)
        except RequestError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise
            return False
        return True

    def find(self, path: str) -> Json | None:
        return self._unless_absent("GET", path)

    def delete_if_present(self, path: str) -> None:
        self._unless_absent("DELETE", path)

    def serves(self, path: str) -> bool:
        try:
            self.request("GET", path)
        except SandboxError:
            return False
        return True

    def watch(self, collection: str) -> Iterator[Json]:
        """Every object that exists, then for a while each one that is added or changed."""
        # Asking for the latest version instead would, with an old etcd, wait for the next change.
        path = f"{collection}?watch=true&resourceVersion=0&timeoutSeconds={_WATCH_SECONDS}"
        with self._open("GET", path) as response:
            for line in response:
                # A line without its end is from a server that went away.
                if line.endswith(b"\n") and (event := json.loads(line))["type"] in _PRESENT:
                    yield event["object"]

    def _unless_absent(self, method: str, path: str) -> Json | None:
        try:
            found: Json = self.request(method, path)
        except RequestError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            return None
        return found

    @contextmanager
    def _open(self, method: str, path: str, body: object = None) -> Iterator[HTTPResponse]:
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": content_type}
        content = None if body is None else json.dumps(body)
        connection = HTTPSConnection(
            LOOPBACK, self._port, timeout=_REQUEST_SECONDS, context=self._trust
        )
        try:
            with closing(connection):
                connection.request(method, path, content, headers)
                response = connection.getresponse()
                if response.status >= HTTPStatus.BAD_REQUEST:
                    answer = _read(response)
                    message = answer["message"] if isinstance(answer, dict) else answer
                    raise RequestError(response.status, message)
                yield response
        except (OSError, HTTPException) as error:
            raise SandboxError(f"The sandbox's API server does not answer: {error}") from None


def _read(response: HTTPResponse) -> Any:
    text = response.read().decode(errors="replace")
    return json.loads(text) if response.getheader("Content-Type") == "application/json" else text
