"""The webhook's certificate: kept in a Secret, renewed in time, and told to the API server."""

import base64
import ssl
import tempfile
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from rackslice._kube import names
from rackslice._kube.client import Json
from rackslice._kube.client.api import Api, ApiError

HOOKS_API = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
_LIFE = timedelta(days=365)
_RENEWAL = timedelta(days=120)
_PEM = serialization.Encoding.PEM


class Certificate:
    """Every replica calls `refresh`. Each write names the version that it replaces."""

    def __init__(self, api: Api, namespace: str, pool: str) -> None:
        self._api = api
        self._name = names.object_name(pool)
        self._secrets = f"/api/v1/namespaces/{namespace}/secrets"
        self._host = f"{self._name}.{namespace}.svc"
        self._served = b""
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)

    @property
    def is_ready(self) -> bool:
        return bool(self._served)

    def refresh(self) -> None:
        """Raises `ApiError`, with the status 409 if another replica came first."""
        certificate, context = self._stored()
        # The one that is served stays in use until the API server has had time to learn the new.
        if self._publish(certificate) or not self._served:
            self._served, self.context = certificate, context

    def _stored(self) -> tuple[bytes, ssl.SSLContext]:
        secret = self._api.find(f"{self._secrets}/{self._name}", timeout_s=5)
        if secret and (found := _usable(secret.get("data") or {})):
            return found
        data = self._new()
        if secret:
            self._api.call("PUT", f"{self._secrets}/{self._name}", {**secret, "data": data})
        else:
            body = {"metadata": {"name": self._name}, "type": "kubernetes.io/tls", "data": data}
            self._api.call("POST", self._secrets, body)
        return _opened(data)

    def _publish(self, certificate: bytes) -> bool:
        """Whether every hook trusted it already."""
        path = f"{HOOKS_API}/{self._name}"
        if (configuration := self._api.find(path, timeout_s=5)) is None:
            raise ApiError(f"there is no MutatingWebhookConfiguration {self._name}", 404)
        bundles = [_decoded(it["clientConfig"].get("caBundle")) for it in configuration["webhooks"]]
        if all(certificate in bundle for bundle in bundles):
            return True
        # Other replicas still serve the last one.
        last, end, _ = bundles[0].partition(b"-----END CERTIFICATE-----\n")
        bundle = _encoded(certificate + (last + end if end else b""))
        for hook in configuration["webhooks"]:
            hook["clientConfig"]["caBundle"] = bundle
        self._api.call("PUT", path, configuration)
        return False

    def _new(self) -> Json:
        key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
        name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, self._name)])
        certificate = (
            x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
            .not_valid_before(now - timedelta(days=1))
            .not_valid_after(now + _LIFE)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(x509.SubjectAlternativeName([x509.DNSName(self._host)]), critical=False)
            .sign(key, hashes.SHA256())
        )
        plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        pair = {
            "tls.crt": certificate.public_bytes(_PEM),
            "tls.key": key.private_bytes(_PEM, *plain),
        }
        return {part: _encoded(text) for part, text in pair.items()}


def _usable(data: Json) -> tuple[bytes, ssl.SSLContext] | None:
    try:
        certificate, context = _opened(data)
        expiry = x509.load_pem_x509_certificate(certificate).not_valid_after_utc
    except (ValueError, ssl.SSLError):
        return None
    return (certificate, context) if expiry > datetime.now(UTC) + _RENEWAL else None


def _opened(data: Json) -> tuple[bytes, ssl.SSLContext]:
    certificate, context = _decoded(data.get("tls.crt")), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.NamedTemporaryFile() as file:
        file.write(certificate + _decoded(data.get("tls.key")))
        file.flush()
        context.load_cert_chain(file.name)
    return certificate, context


def _encoded(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _decoded(text: str | None) -> bytes:
    return base64.b64decode(text or "")
