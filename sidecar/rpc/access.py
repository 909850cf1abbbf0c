"""Who may reach a listener: anyone on this host, or else a client with a certificate."""

import ipaddress
import ssl
from dataclasses import dataclass
from pathlib import Path


def split_address(address: str) -> tuple[str, int]:
    """The host and port of "host:port" or "[::1]:port"."""
    host, _, port = address.rpartition(":")
    if not (host and port.isascii() and port.isdigit() and len(port) < 6 and int(port) < 65536):
        raise ValueError(f"{address!r} is not an address such as 127.0.0.1:4242 or unix:/run/kubeflux.sock")
    return host.strip("[]"), int(port)


def is_local(address: str) -> bool:
    host = split_address(address)[0]
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@dataclass(frozen=True, slots=True)
class Access:
    cert: Path | None = None
    key: Path | None = None
    ca: Path | None = None
    insecure: bool = False

    def uses_tls(self, address: str) -> bool:
        """Raises ValueError if the address may not be used as things stand."""
        if address.startswith("unix:"):  # the file's permissions guard it
            return False
        local = is_local(address)
        if self.cert or self.key or self.ca:
            self.server_context()
            return True
        if not (local or self.insecure):
            raise ValueError(
                f"{address} is not a loopback address: give --tls-cert, --tls-key and --tls-ca, or say --insecure"
            )
        return False

    def pems(self) -> tuple[bytes, bytes, bytes]:
        """The certificate, its key, and the authority."""
        if not (self.cert and self.key and self.ca):
            raise ValueError("--tls-cert, --tls-key and --tls-ca go together")
        return self.cert.read_bytes(), self.key.read_bytes(), self.ca.read_bytes()

    def server_context(self) -> ssl.SSLContext:
        self.pems()
        try:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=self.ca)
            context.load_cert_chain(str(self.cert), self.key, password=b"")
        except ssl.SSLError as error:
            files = f"{self.cert}, {self.key} and {self.ca}"
            raise ValueError(
                f"{files} are not a PEM certificate, its key and an authority: {error}"
            ) from None
        context.verify_mode = ssl.CERT_REQUIRED
        return context
