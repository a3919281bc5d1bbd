"""The address, TLS settings and proxy with which to reach one API server."""

import ipaddress
import ssl
import tempfile
from contextlib import suppress
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore

from msgspec import Struct
from yarl import URL

from moorage.kube.client.credentials import CredentialError, CredentialSource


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

    def find_proxy(self) -> str | None:
        """Return the kubeconfig's proxy, else the environment's unless `NO_PROXY` forbids it."""
        proxies, host = getproxies_environment(), self.server.host or ""
        if self.proxy:
            return self.proxy
        networks = ["127.0.0.0/8", "::1", *proxies.get("no", "").split(",")]
        if host == "localhost" or any(_contains(network, host) for network in networks):
            return None
        is_exempt = proxy_bypass_environment(f"{host}:{self.server.port}", proxies)
        return None if is_exempt else proxies.get(self.server.scheme)


def _load_certificate(certificate: bytes, context: ssl.SSLContext) -> None:
    try:
        with tempfile.NamedTemporaryFile() as file:  # OpenSSL takes a key only from a file.
            file.write(certificate)
            file.flush()
            context.load_cert_chain(file.name, password=b"")
    except OSError as error:
        raise CredentialError(f"cannot use the client certificate and key: {error}") from None


def _contains(network: str, host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(network.strip(), strict=False)
    return False
