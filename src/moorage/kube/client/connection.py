"""The address, TLS settings, proxy and credentials with which to reach one API server."""

import asyncio
import math
import os
import ssl
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
from msgspec import Struct
from yarl import URL

from moorage.api.errors import FieldError, MoorageError
from moorage.api.meta.objects import Json
from moorage.api.meta.times import parse_time
from moorage.api.meta.wire import Wire, decode, shown

# The kubelet replaces a projected token at least two minutes before it expires.
_REREAD_SECONDS = 60
_PLUGIN_SECONDS = 60

Pem = bytes | Path


class CredentialError(MoorageError):
    """A credential could not be read or obtained."""


class Credential(Struct, frozen=True, kw_only=True):
    token: str = ""
    certificate: bytes = b""  # A client certificate followed by its key, as PEM.
    stale_at: float = math.inf

    def __post_init__(self) -> None:
        if not (self.token.isascii() and self.token.isprintable()):
            raise CredentialError("the token must be one line of ASCII text")

    def __repr__(self) -> str:
        return "Credential(...)"


CredentialSource = Callable[[], Awaitable[Credential]]  # It is called again for each renewal.


class _Variable(Wire, frozen=True):
    name: str
    value: str = ""


class ExecConfig(Wire, frozen=True):
    """The `exec` section of a kubeconfig."""

    command: str
    api_version: str
    args: tuple[str, ...] = ()
    env: tuple[_Variable, ...] = ()
    install_hint: str = ""
    provide_cluster_info: bool = False


class _ExecStatus(Wire, frozen=True):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: str = ""


class _ExecCredential(Wire, frozen=True):
    status: _ExecStatus


def read_pem(pem: Pem) -> bytes:
    try:
        return pem.read_bytes() if isinstance(pem, Path) else pem
    except OSError as error:
        raise CredentialError(f"cannot read {error.filename}: {error.strerror}") from None


async def from_files(token: str | Path, certificate: Pem = b"", key: Pem = b"") -> Credential:
    """Read a credential that is inline or in files. It soon goes stale, as files get rotated."""
    if isinstance(token, Path):
        token = read_pem(token).decode(errors="replace")
    return Credential(
        token=token.strip(),
        certificate=read_pem(certificate) + b"\n" + read_pem(key) if certificate else b"",
        stale_at=time.time() + _REREAD_SECONDS,
    )


async def from_plugin(plugin: ExecConfig, cluster: Json) -> Credential:
    spec = {"interactive": False} | ({"cluster": cluster} if plugin.provide_cluster_info else {})
    request = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
    try:
        issued = decode(await _run(plugin, request), _ExecCredential).status
        expiry = issued.expiration_timestamp
        expires = parse_time(expiry, "status.expirationTimestamp") if expiry else math.inf
    except FieldError as error:
        # The problem itself is left out, since it may quote a secret.
        raise _failure(plugin, f"printed no valid ExecCredential {error.field}".strip()) from None
    if not (issued.token or (issued.client_certificate_data and issued.client_key_data)):
        raise _failure(plugin, "printed neither a token nor a certificate with its key")
    pair = f"{issued.client_certificate_data}\n{issued.client_key_data}"
    return Credential(token=issued.token, certificate=pair.strip().encode(), stale_at=expires)


async def from_auth_provider(kubeconfigs: str, context: str) -> Credential:
    """Get a token from a legacy `auth-provider`. Its library is slow, so it is imported late."""
    from kubernetes_asyncio.client import Configuration
    from kubernetes_asyncio.config import load_kube_config

    loaded = Configuration()
    try:
        await load_kube_config(kubeconfigs, context, loaded)
        token = loaded.api_key["BearerToken"].removeprefix("Bearer ")
    except Exception as error:  # The library passes on whatever its provider raises.
        raise CredentialError(f"the auth-provider gave no token: {error!r}") from None
    return Credential(token=token, stale_at=time.time() + _REREAD_SECONDS)


async def _run(plugin: ExecConfig, request: Json) -> bytes:
    variables = {variable.name: variable.value for variable in plugin.env}
    variables["KUBERNETES_EXEC_INFO"] = msgspec.json.encode(request).decode()
    try:
        process = await asyncio.create_subprocess_exec(
            plugin.command,
            *plugin.args,
            env=os.environ | variables,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
        )
    except (OSError, ValueError) as error:
        raise _failure(plugin, f"cannot be run: {error}. {plugin.install_hint}".strip()) from None
    try:
        async with asyncio.timeout(_PLUGIN_SECONDS):
            output, stderr = await process.communicate()
    except TimeoutError:
        raise _failure(plugin, f"gave no answer in {_PLUGIN_SECONDS} s") from None
    finally:
        if process.returncode is None:
            process.kill()
            # This also waits for the pipes, which a child of the plugin may keep open for good.
            await asyncio.wait([asyncio.create_task(process.wait())], timeout=1)
    if process.returncode:
        stderr_tail = stderr.decode(errors="replace").strip()[-500:]
        raise _failure(plugin, f"exited with status {process.returncode}: {stderr_tail}")
    return output


def _failure(plugin: ExecConfig, problem: str) -> CredentialError:
    return CredentialError(f"the credential plugin {shown(Path(plugin.command).name)} {problem}")


class Connection(Struct, frozen=True, kw_only=True):
    server: URL
    credentials: CredentialSource
    authority: bytes = b""  # PEM certificates to trust. If empty, the system's are trusted.
    verifies: bool = True
    server_name: str = ""
    proxy: str = ""
    impersonation: tuple[tuple[str, str], ...] = ()  # These are HTTP headers.
    own_namespace: str = ""  # The namespace that Moorage runs in, if it runs in a pod.

    def tls(self, certificate: bytes) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        # Go clients accept an intermediate certificate as the trusted one, so this does too.
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        if not self.verifies:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        elif self.authority:
            try:
                context.load_verify_locations(cadata=self.authority.decode("ascii", "ignore"))
            except (ssl.SSLError, ValueError):
                raise CredentialError("the certificate authority is not valid PEM") from None
        else:
            context.load_default_certs()
        if certificate:
            _load_certificate(certificate, context)
        return context


def _load_certificate(certificate: bytes, context: ssl.SSLContext) -> None:
    try:
        with _as_file(certificate) as path:  # OpenSSL takes a key only from a file.
            context.load_cert_chain(path, password=b"")
    except OSError as error:
        raise CredentialError(f"cannot use the client certificate and key: {error}") from None


@contextmanager
def _as_file(content: bytes) -> Iterator[str]:
    """Yield the path of a file with this content. On Linux it needs no writable folder."""
    if hasattr(os, "memfd_create"):
        with os.fdopen(os.memfd_create("key"), "wb", buffering=0) as in_memory:
            in_memory.write(content)
            yield f"/proc/self/fd/{in_memory.fileno()}"
    else:
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(content)
            yield file.name
