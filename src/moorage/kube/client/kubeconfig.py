"""Finds the cluster and the credentials in the places where kubectl and client-go look."""

import base64
import os
from contextlib import suppress
from functools import partial
from pathlib import Path
from urllib.parse import quote

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace
from yarl import URL

from moorage.api.errors import FieldError, InputError
from moorage.api.meta.objects import Json
from moorage.api.meta.wire import decode, shown
from moorage.kube.client import connection
from moorage.kube.client.connection import Connection, CredentialSource, ExecConfig, Pem, read_pem

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_LARGEST_FILE = 16 * 2**20


class _Section(Struct, frozen=True, rename="kebab", omit_defaults=True):
    pass


class _Cluster(_Section, frozen=True):
    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    extensions: tuple[Json, ...] = ()


class _User(_Section, frozen=True):
    token: str = ""
    token_file: str = field(default="", name="tokenFile")
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    exec: ExecConfig | None = None
    auth_provider: Json | None = None
    username: str = ""
    as_user: str = field(default="", name="as")
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()
    as_user_extra: dict[str, tuple[str, ...]] = {}


class _Context(_Section, frozen=True):
    cluster: str = ""
    user: str = ""


class _Entry(_Section, frozen=True):
    name: str = ""
    cluster: _Cluster = _Cluster()
    user: _User = _User()
    context: _Context = _Context()


class _File(_Section, frozen=True):
    clusters: tuple[_Entry, ...] = ()
    users: tuple[_Entry, ...] = ()
    contexts: tuple[_Entry, ...] = ()
    current_context: str = ""


def load_connection(kubeconfig: Path | None = None, context: str | None = None) -> Connection:
    """Use the file given, else `KUBECONFIG`, else `~/.kube/config`, else the pod's account."""
    # Unlike pathlib, os.path does not fail for a container's user who has no home folder.
    listed = os.environ.get("KUBECONFIG") or os.path.expanduser("~/.kube/config")  # noqa: PTH111
    usual = [Path(name) for name in listed.split(os.pathsep) if name]
    if paths := [kubeconfig] if kubeconfig else list(filter(os.path.exists, usual)):
        return _from_files({path: _read(path) for path in paths}, context)
    if not context and (host := os.environ.get("KUBERNETES_SERVICE_HOST")):
        return _in_cluster(host, os.environ.get("KUBERNETES_SERVICE_PORT", "443"))
    raise InputError(f"No kubeconfig at {listed}; name one with --kubeconfig or KUBECONFIG")


def _in_cluster(host: str, port: str) -> Connection:
    return Connection(
        server=URL(f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"),
        credentials=partial(connection.from_files, SERVICE_ACCOUNT / "token"),
        authority=read_pem(SERVICE_ACCOUNT / "ca.crt"),
        own_namespace=_own_namespace(),
    )


def _own_namespace() -> str:
    path = SERVICE_ACCOUNT / "namespace"
    return path.read_text().strip() if path.is_file() else ""


def _read(path: Path) -> _File:
    try:
        with path.open("rb") as file:
            text = file.read(_LARGEST_FILE + 1)
        if len(text) > _LARGEST_FILE:
            raise InputError(f"{path}: is over 16 MiB, which is too large for a kubeconfig")
        if not text.lstrip().startswith(b"{"):
            text = msgspec.json.encode(msgspec.yaml.decode(text))
        return decode(text, _File)
    except OSError as error:
        raise InputError(f"{path}: cannot read this kubeconfig: {error.strerror}") from None
    except (msgspec.MsgspecError, TypeError, ValueError, RecursionError) as error:
        # The parser's own message quotes the line, which may hold a secret.
        mark = getattr(error.__context__, "problem_mark", None)
        where = f"{path}:{mark.line + 1}" if mark else path
        raise InputError(f"{where}: is not valid YAML; check it with kubectl config view") from None
    except FieldError as error:
        raise InputError(f"{path}: {error}") from None


def _from_files(files: dict[Path, _File], context_name: str | None) -> Connection:
    """Build the connection for a context. If several files define a name, the first wins."""
    where = os.pathsep.join(map(str, files))

    def find(section: str, name: str) -> tuple[Path, _Entry]:
        entries = [(path, entry) for path in files for entry in getattr(files[path], section)]
        if found := next((pair for pair in entries if pair[1].name == name), None):
            return found
        known = ", ".join(shown(entry.name) for _, entry in entries[:10]) or "none"
        raise InputError(f"{where}: {section} has no {shown(name)}; it has {known}")

    current = (file.current_context for file in files.values())
    if not (context_name := context_name or next(filter(None, current), "")):
        raise InputError(f"{where}: current-context is not set; choose one with --context")
    context = find("contexts", context_name)[1].context
    cluster_file, entry = find("clusters", context.cluster)
    user_file, named = find("users", context.user) if context.user else (cluster_file, _Entry())
    cluster, user = entry.cluster, named.user
    try:
        server = _address(cluster.server, "server")
        proxy = cluster.proxy_url and str(_address(cluster.proxy_url, "proxy-url"))
        authority = read_pem(_pem(cluster, "certificate_authority", cluster_file))
    except FieldError as error:
        raise InputError(f"{cluster_file}: cluster {shown(context.cluster)}: {error}") from None
    try:
        source = _source(user, user_file, _exec_cluster_info(cluster, authority))
        impersonation = _impersonation(user)
    except FieldError as error:
        raise InputError(f"{user_file}: user {shown(context.user)}: {error}") from None
    if user.auth_provider:
        source = partial(connection.from_auth_provider, where, context_name)
    return Connection(
        server=server.with_user(None),
        credentials=source,
        authority=authority,
        verifies=not cluster.insecure_skip_tls_verify,
        server_name=cluster.tls_server_name,
        proxy=proxy,
        impersonation=impersonation,
        own_namespace=_own_namespace(),
    )


def _address(text: str, name: str) -> URL:
    with suppress(ValueError):
        address = URL(text if "://" in text else f"https://{text}")
        if address.host and address.scheme in ("http", "https"):
            return address
    raise FieldError(name, "is not an HTTP address; write it like https://HOST:PORT")


def _source(user: _User, file: Path, cluster: Json) -> CredentialSource:
    token = file.parent / user.token_file if user.token_file else user.token
    certificate, key = _pem(user, "client_certificate", file), _pem(user, "client_key", file)
    if user.username and not (token or certificate or user.exec or user.auth_provider):
        raise FieldError("username", "Kubernetes takes no passwords; use a token or a certificate")
    if (plugin := user.exec) and not (token or certificate):
        if os.sep in plugin.command:
            plugin = replace(plugin, command=str(file.parent.absolute() / plugin.command))
        return partial(connection.from_plugin, plugin, cluster)
    return partial(connection.from_files, token, certificate, key)


def _pem(section: _Section, name: str, file: Path) -> Pem:
    """Return the inline PEM of the field NAME-data, else the path that the field NAME gives."""
    path: str = getattr(section, name)
    try:
        inline = base64.b64decode(getattr(section, f"{name}_data"))
    except ValueError:
        raise FieldError(f"{name.replace('_', '-')}-data", "is not valid base64") from None
    return inline or (file.parent / path if path else b"")


def _exec_cluster_info(cluster: _Cluster, authority: bytes) -> Json:
    inline = base64.b64encode(authority).decode()
    bare = replace(cluster, certificate_authority="", extensions=())
    config: Json = msgspec.to_builtins(replace(bare, certificate_authority_data=inline))
    for extension in cluster.extensions:
        if extension.get("name") == "client.authentication.k8s.io/exec":
            config["config"] = extension.get("extension")
    return config


def _impersonation(user: _User) -> tuple[tuple[str, str], ...]:
    headers = [("User", user.as_user), ("Uid", user.as_uid)]
    headers += [("Group", group) for group in user.as_groups]
    for key, values in user.as_user_extra.items():
        headers += [(f"Extra-{quote(key, safe='')}", value) for value in values]
    if not all(value.isprintable() for _, value in headers):
        raise FieldError("as", "whom to impersonate must be one line of text")
    return tuple((f"Impersonate-{name}", value) for name, value in headers if value)
