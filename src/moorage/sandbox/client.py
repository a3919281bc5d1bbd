"""A small blocking client, for setting a sandbox up and for its stand-ins."""

import json
import ssl
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http import HTTPStatus
from http.client import HTTPException, HTTPResponse, HTTPSConnection
from pathlib import Path
from typing import Any
from urllib.parse import quote

from moorage.api.meta.objects import Json, Kind
from moorage.sandbox.errors import RequestError, SandboxError
from moorage.sandbox.supervisor import LOOPBACK

_REQUEST_SECONDS = 60
_WATCH_SECONDS = 30
_CHANGES = ("ADDED", "MODIFIED", "DELETED")
_JSON = "application/json"
_MERGE_PATCH = "application/merge-patch+json"
_APPLY_PATCH = "application/apply-patch+yaml"


def collection_of(kind: Kind, namespace: str = "") -> str:
    scope = f"/namespaces/{namespace}" if namespace and kind.namespaced else ""
    return f"{_root(kind.api_version)}{scope}/{kind.plural}"


class BlockingClient:
    """An API client. A refusal raises `RequestError`, and no answer raises `SandboxError`."""

    def __init__(self, port: int, certificate: Path, token: str) -> None:
        self._port = port
        self._tls = ssl.create_default_context(cafile=certificate)
        self._token = token
        self._kinds: dict[tuple[str, str], Kind] = {}

    def request(self, method: str, path: str, body: object = None) -> Any:
        """Send a request and return the decoded reply. A PATCH is sent as a merge patch."""
        content_type = _MERGE_PATCH if method == "PATCH" else _JSON
        with self._open(method, path, body, content_type) as response:
            return _read(response)

    def items(self, kind: Kind) -> list[Json]:
        header = {"apiVersion": kind.api_version, "kind": kind.name}
        return [header | item for item in self.request("GET", collection_of(kind))["items"]]

    def discover(self, api_version: str, name: str) -> Kind | None:
        """Look a kind up in the server's discovery, and return None if it is not served."""
        if (api_version, name) not in self._kinds:
            group, _, version = api_version.rpartition("/")
            for resource in (self.find(_root(api_version)) or {}).get("resources", ()):
                if "/" not in (plural := resource["name"]):
                    kind = Kind(group, version, resource["kind"], plural, resource["namespaced"])
                    self._kinds[api_version, kind.name] = kind
        return self._kinds.get((api_version, name))

    def patch_unchanged(self, kind: Kind, seen: Json, patch: Json, subresource: str = "") -> None:
        """Patch an object. This fails with 409 if it has changed since it was `seen`."""
        metadata = seen["metadata"]
        path = f"{collection_of(kind, metadata.get('namespace', ''))}/{metadata['name']}"
        guarded = patch.get("metadata", {}) | {"resourceVersion": metadata["resourceVersion"]}
        self.request("PATCH", f"{path}/{subresource}".rstrip("/"), patch | {"metadata": guarded})

    def apply(self, path: str, body: Json) -> None:
        """Create or update an object with a forced server-side apply."""
        with self._open("PATCH", f"{path}?fieldManager=sandbox&force=true", body, _APPLY_PATCH):
            pass

    def create_namespace(self, name: str) -> None:
        """Create the namespace if it is missing, with the service account that pods need."""
        self.create_if_absent("/api/v1/namespaces", {"metadata": {"name": name}})
        accounts = f"/api/v1/namespaces/{name}/serviceaccounts"
        self.create_if_absent(accounts, {"metadata": {"name": "default"}})

    def create_if_absent(self, collection: str, body: Json) -> bool:
        """Create the object and return True, or return False if it already exists."""
        return self._request_unless(HTTPStatus.CONFLICT, "POST", collection, body) is not None

    def find(self, path: str) -> Json | None:
        found: Json | None = self._request_unless(HTTPStatus.NOT_FOUND, "GET", path)
        return found

    def delete_if_present(self, path: str) -> None:
        self._request_unless(HTTPStatus.NOT_FOUND, "DELETE", path)

    def serves(self, path: str) -> bool:
        try:
            self.request("GET", path)
        except SandboxError:
            return False
        return True

    def watch(self, collection: str) -> Iterator[tuple[str, Json]]:
        """Yield (event type, object) for each existing object, then for changes until a timeout."""
        # Version 0 starts at once. With an old etcd, the latest version waits for a change.
        path = f"{collection}?watch=true&resourceVersion=0&timeoutSeconds={_WATCH_SECONDS}"
        with self._open("GET", path) as response:
            for line in response:
                # A line has no newline if the server went away while sending it.
                if line.endswith(b"\n") and (event := json.loads(line))["type"] in _CHANGES:
                    yield event["type"], event["object"]

    def _request_unless(self, status: int, method: str, path: str, body: object = None) -> Any:
        """Send a request, and return None if it is refused with this status."""
        try:
            return self.request(method, path, body)
        except RequestError as error:
            if error.status != status:
                raise
            return None

    @contextmanager
    def _open(
        self, method: str, path: str, body: object = None, content_type: str = _JSON
    ) -> Iterator[HTTPResponse]:
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": content_type}
        content = None if body is None else json.dumps(body)
        connection = HTTPSConnection(
            LOOPBACK, self._port, timeout=_REQUEST_SECONDS, context=self._tls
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


def _root(api_version: str) -> str:
    return f"/{'apis' if '/' in api_version else 'api'}/{quote(api_version)}"


def _read(response: HTTPResponse) -> Any:
    text = response.read().decode(errors="replace")
    return json.loads(text) if response.getheader("Content-Type") == _JSON else text
