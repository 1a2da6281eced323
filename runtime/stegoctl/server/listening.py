"""Binding an address, and running the app on it."""

import ipaddress
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from fastapi import FastAPI

from stegoctl.errors import InputError, first_line
from stegoctl.server.guard import LOOPBACK


@contextmanager
def bound(host: str, port: int, token: str | None) -> Iterator[tuple[socket.socket, str, list[str]]]:
    """The socket, its URL, and the host names to answer to."""
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        local = ipaddress.ip_address(address[0]).is_loopback
        if not (local or token):
            raise InputError(f"{host} is not loopback, so it needs a token: set STEGOCTL_TOKEN or give --token-file")
        if not 0 <= port < 2**16:
            raise InputError(f"{port} is not a port")
        listener = socket.create_server(address, family=family)
    except OSError as error:
        raise InputError(f"cannot listen on {host} port {port}: {first_line(error)}") from error
    with listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        yield listener, url, [*LOOPBACK, host, *([] if local else [socket.gethostname()])]


def run(app: FastAPI, listener: socket.socket) -> None:
    """Until Ctrl-C. There is no access log."""
    uvicorn.Server(uvicorn.Config(app, access_log=False, log_level="warning", server_header=False)).run([listener])
