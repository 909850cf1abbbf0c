"""Connects to a sidecar."""

import grpc

from sidecar.rpc.access import Access

_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.enable_http_proxy", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.min_reconnect_backoff_ms", 1000),  # gRPC uses this one as the time allowed for connecting
    ("grpc.max_reconnect_backoff_ms", 300),
]


def connect(address: str, access: Access) -> grpc.Channel:
    if access.uses_tls(address):
        return grpc.secure_channel(address, _credentials(access), _OPTIONS)
    return grpc.insecure_channel(address, _OPTIONS)


def connect_async(address: str, access: Access) -> grpc.aio.Channel:
    if access.uses_tls(address):
        return grpc.aio.secure_channel(address, _credentials(access), _OPTIONS)
    return grpc.aio.insecure_channel(address, _OPTIONS)


def _credentials(access: Access) -> grpc.ChannelCredentials:
    cert, key, ca = access.pems()
    return grpc.ssl_channel_credentials(ca, key, cert)
