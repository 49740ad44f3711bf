"""Certificates that a test signs itself, and calls that are made with them."""
import datetime
import subprocess

import grpc
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from harness import PATIENCE_S

PEM = serialization.Encoding.PEM


def make(folder, files, name, alt_names=None):
    """FILES.key and FILES.crt. With further names, the folder's "ca" signs it; else it is an authority."""
    signed = ["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE",
              "-addext", f"subjectAltName={alt_names}"] if alt_names else []
    subprocess.run(["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256",
                    "-nodes", "-subj", f"/CN={name}", "-keyout", f"{files}.key", "-out", f"{files}.crt",
                    *signed], cwd=folder, check=True, capture_output=True)


def sign(authority, name, days=1, key=None):
    """The private key and the certificate. It has expired if `days` is negative."""
    issuer = x509.load_pem_x509_certificate(authority.with_suffix(".crt").read_bytes())
    issuer_key = serialization.load_pem_private_key(authority.with_suffix(".key").read_bytes(), None)
    own = serialization.load_pem_private_key(key, None) if key else ec.generate_private_key(ec.SECP256R1())
    end = datetime.datetime.utcnow() + datetime.timedelta(days)
    names = x509.SubjectAlternativeName([x509.DNSName(name)])
    certificate = x509.CertificateBuilder(
        issuer.subject, x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)]), own.public_key(),
        x509.random_serial_number(), end - datetime.timedelta(30), end,
    ).add_extension(names, False).sign(issuer_key, hashes.SHA256())
    return (own.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
            certificate.public_bytes(PEM))


def expiry(pem):
    end = x509.load_pem_x509_certificate(pem).not_valid_after
    return end.replace(tzinfo=datetime.timezone.utc).timestamp()


def connect(address, server_name, ca_file, identity):
    return grpc.secure_channel(address, grpc.ssl_channel_credentials(ca_file.read_bytes(), *identity),
                               [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1),
                                ("grpc.ssl_target_name_override", server_name)])


def refusal(channel, method="/grpc.health.v1.Health/Check"):
    """None if the call succeeds."""
    try:
        channel.unary_unary(method)(b"", timeout=PATIENCE_S)
    except grpc.RpcError as error:
        return error.details()
