"""Blocks requests to loopback and private addresses, for URLs that a model chose."""

import socket
from collections.abc import Sequence
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address
from typing import Any

from yarl import URL

from docmcp_lab.core.errors import SourceError

_NAT64 = IPv6Network("64:ff9b::/96")
_GLOBAL_UNICAST = IPv6Network("2000::/3")


class PrivateAddressError(SourceError):
    """The message is the cause, and is displayed after the URL."""


def is_public(address: str) -> bool:
    """Whether `address` is an IP address of one host on the public internet."""
    try:
        ip = ip_address(address)
    except ValueError:
        return False
    if isinstance(ip, IPv6Address):
        embedded_ipv4 = IPv4Address(int(ip) & 0xFFFFFFFF) if ip in _NAT64 else ip.ipv4_mapped or ip.sixtofour
        return is_public(str(embedded_ipv4)) if embedded_ipv4 else ip in _GLOBAL_UNICAST and ip.is_global
    return ip.is_global and not ip.is_multicast


def is_allowed(url: str, allowed_hosts: Sequence[str]) -> bool:
    """Whether `allowed_hosts` contains the host of `url`, alone or with its port."""
    parsed = URL(url)
    hosts = (parsed.host, parsed.host_subcomponent)
    names = {*hosts, f"{parsed.host_subcomponent}:{parsed.port}"}
    return any(host.lower() in names for host in allowed_hosts)


def check_address(address: str) -> None:
    if not is_public(address):
        raise PrivateAddressError(
            f"it leads to {address}, which is not a public address. The server's owner can allow that host"
        )


def create_public_socket(address_info: tuple[Any, ...]) -> socket.socket:
    """A socket factory that checks the resolved address, which prevents DNS rebinding."""
    family, kind, protocol, _, address = address_info
    check_address(address[0])
    return socket.socket(family, kind, protocol)
