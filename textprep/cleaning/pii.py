"""E-mail addresses and public IP addresses become stand-ins that belong to nobody.

An address is found by its first `@`, `.` or `:`, to which `re` can skip at memory speed, and then
by looking back from there. Every repeat in a pattern has a bound, so time is linear in any text.
"""

import re
from collections.abc import Callable
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from typing import NamedTuple

# With accented Latin letters, U+00C0 to U+023F. Scripts without spaces would lose whole clauses.
LETTER_OR_DIGIT = rb"(?:[A-Za-z0-9]|\xc3[\x80-\x96\x98-\xb6\xb8-\xbf]|[\xc4-\xc8][\x80-\xbf])"
# The standard allows more signs, such as / = ? and ', which would take in the URL or code before.
MAILBOX = rb"(?:%b|_)(?:%b|[_%%+-]|\.(?!\.)){0,63}+" % (LETTER_OR_DIGIT, LETTER_OR_DIGIT)
LABEL = rb"%b(?:%b|-){0,62}+" % (LETTER_OR_DIGIT, LETTER_OR_DIGIT)
DOMAIN = rb"(?:%b\.){1,16}(?:xn--[A-Za-z0-9-]{1,59}|[A-Za-z]{2,63})" % LABEL
# As in react@18.0.0-rc.next and logo@2x.png.
VERSION_OR_IMAGE = rb"\d{1,9}\.\d|\dx\.(?:png|jpe?g|gif|svg|webp)"

HEX = rb"[0-9A-Fa-f]"
# The first groups of the blocks that providers get. They leave out `a::b` and nearly all years.
PROVIDERS_GROUP = rb"(?:200[13]|2[4-9A-Fa-f]%b{2})" % HEX
# Not within a longer run of groups, such as a key's fingerprint.
FIRST_GROUP = rb"\b(?<!%b{4}:)%b" % (HEX, PROVIDERS_GROUP)
# At least two, since `x[2400::2]` is a slice.
OTHER_GROUPS = rb"%b{1,4}(?:::?%b{1,4}){1,6}+(?:::)?+(?!\w|:%b)" % (HEX, HEX, HEX)

# IANA's blocks that are not globally reachable. `is_global` differs from one Python to the next.
NOT_PUBLIC_V4 = [
    *map(IPv4Network, ["0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8"]),
    *map(IPv4Network, ["169.254.0.0/16", "172.16.0.0/12", "192.0.0.0/24", "192.0.2.0/24"]),
    *map(IPv4Network, ["192.168.0.0/16", "198.18.0.0/15", "198.51.100.0/24", "203.0.113.0/24"]),
    IPv4Network("240.0.0.0/4"),
]
NOT_PUBLIC_V6 = [IPv6Network("2001::/23"), IPv6Network("2001:db8::/32")]


def _is_public(text: bytes) -> bool:
    try:
        if b":" in text:
            v6 = IPv6Address(text.decode())
            return not any(v6 in network for network in NOT_PUBLIC_V6)
        v4 = IPv4Address(text.decode())
        return not any(v4 in network for network in NOT_PUBLIC_V4)
    except ValueError:  # such as 1.2.3.999
        return False


class Kind(NamedTuple):
    """An address is a head and a tail. The tail starts with the sign that is searched for."""

    head: re.Pattern[bytes]
    most_head_bytes: int
    tail: re.Pattern[bytes]
    is_personal: Callable[[bytes], bool]
    stand_in: bytes  # always the same, so that it depends on no other text and tells nothing


EMAIL = Kind(
    head=re.compile(rb"%b\Z" % MAILBOX),
    most_head_bytes=128,
    tail=re.compile(rb"@(?!%b)%b" % (VERSION_OR_IMAGE, DOMAIN)),
    is_personal=lambda _: True,
    stand_in=b"email@example.com",
)
IPV4 = Kind(
    head=re.compile(rb"(?<!\w)(?<!\d\.)\d{1,3}\Z"),
    most_head_bytes=3,
    tail=re.compile(rb"\.\d{1,3}\.\d{1,3}\.\d{1,3}(?!\w|\.\d)"),
    is_personal=_is_public,
    stand_in=b"192.0.2.1",
)
IPV6 = Kind(
    head=re.compile(rb"%b\Z" % PROVIDERS_GROUP),
    most_head_bytes=4,
    tail=re.compile(rb":(?<=%b:)%b" % (FIRST_GROUP, OTHER_GROUPS)),
    is_personal=_is_public,
    stand_in=b"2001:db8::1",
)


def clean(texts: list[bytes]) -> list[bytes]:
    for kind in (EMAIL, IPV4, IPV6):
        texts = [_replaced(text, kind) if kind.tail.search(text) else text for text in texts]
    return texts


def _replaced(text: bytes, kind: Kind) -> bytes:
    result, copied = bytearray(), 0
    for tail in kind.tail.finditer(text):
        earliest = max(copied, tail.start() - kind.most_head_bytes)
        head = kind.head.search(text, earliest, tail.start())
        if head and kind.is_personal(head[0] + tail[0]):
            result += text[copied : head.start()]
            result += kind.stand_in
            copied = tail.end()
    result += text[copied:]
    return bytes(result)
