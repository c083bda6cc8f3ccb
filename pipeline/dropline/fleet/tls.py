"""Mutual TLS between a home and its workers, under an authority that is derived from the home's key.

A pass can only be a client and can sign nothing, so a worker cannot pose as the home to another worker.
"""

import hashlib
import re
import ssl
import tempfile
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from dropline.fleet import credentials
from dropline.util.errors import ConfigError

HOME_NAME = "home.dropline.invalid"
_PEM = serialization.Encoding.PEM
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")


class Identity(NamedTuple):
    fleet: str  # public, and part of each queue's name, so that fleets can share a namespace
    context: ssl.SSLContext


def issue(key: str) -> str:
    return _bundle(key, "worker", x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH]))


def of_home(key: str) -> Identity:
    usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
    bundle = _bundle(key, "home", usage, x509.SubjectAlternativeName([x509.DNSName(HOME_NAME)]))
    return _identity(bundle, ssl.PROTOCOL_TLS_SERVER)


def of_worker(path: Path) -> Identity:
    try:
        return _identity(credentials.read(path), ssl.PROTOCOL_TLS_CLIENT)
    except (ValueError, ssl.SSLError):
        raise ConfigError(f"{path} is not a whole pass. Make one at home, with `dropline fleet pass FILE`.") from None


def _identity(bundle: str, side: int) -> Identity:
    _, authority = _CERTIFICATE.findall(bundle)
    context = ssl.SSLContext(side)
    context.minimum_version, context.verify_mode = ssl.TLSVersion.TLSv1_3, ssl.CERT_REQUIRED
    context.load_verify_locations(cadata=authority)
    with tempfile.NamedTemporaryFile("w") as file:  # `ssl` takes a key from nowhere else
        file.write(bundle + "\n")
        file.flush()
        context.load_cert_chain(file.name, password="")
    signer = x509.load_pem_x509_certificate(authority.encode()).public_key()
    public = signer.public_bytes(_PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
    return Identity(hashlib.sha256(public).hexdigest()[:10], context)


def _bundle(key: str, name: str, *extensions: x509.ExtensionType) -> str:
    """A new private key, its certificate, and the authority's."""
    signer = Ed25519PrivateKey.from_private_bytes(hashlib.sha256(f"dropline fleet {key}".encode()).digest())
    own = Ed25519PrivateKey.generate()
    private = own.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    leaf = _certificate(signer, own, name, x509.BasicConstraints(ca=False, path_length=None), *extensions)
    authority = _certificate(signer, signer, "fleet", x509.BasicConstraints(ca=True, path_length=0))
    return (private + leaf + authority).decode()


def _certificate(
    signer: Ed25519PrivateKey, own: Ed25519PrivateKey, name: str, *extensions: x509.ExtensionType
) -> bytes:
    issuer, subject = (x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"Dropline {n}")]) for n in ("fleet", name))
    # It lasts as long as the key does, whatever a worker's clock says.
    since, until = datetime(1970, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, tzinfo=UTC)
    builder = x509.CertificateBuilder(issuer, subject, own.public_key(), x509.random_serial_number(), since, until)
    for extension in extensions:
        builder = builder.add_extension(extension, critical=True)
    return builder.sign(signer, None).public_bytes(_PEM)
