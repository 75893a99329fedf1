"""E-mail addresses and public IP addresses become stand-ins that belong to nobody.

An address is found by its first `@`, `.` or `:`, to which `re` can skip at memory speed. Only a
bounded stretch around that is looked at closely, so time is linear in any text.
"""

import html
import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from typing import NamedTuple

import regex

# No space parts these from an address, so it is made either of them or of other letters.
UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
LETTER = rf"[[\p{{L}}\p{{M}}\p{{Nd}}]--{UNSPACED}]"  # or a digit
# As in o'neil and SQL's o''neil, but not the quote of b'jo@x.org'.
APOSTROPHE = (
    rf"(?<={LETTER}'?)(?<!(?<![\w.])(?:[bfruNE]|[bf]r|r[bf]|return|case|in))['’](?='?{LETTER})"
)
# The standard allows more signs, such as / = and ?, which would take in the URL or code before.
MAILBOX = regex.compile(
    rf"(?!\p{{M}})[{LETTER}_](?:[{LETTER}_%$+-]|\.(?!\.)|{APOSTROPHE}){{0,99}}|{UNSPACED}{{1,16}}",
    regex.VERSION1 | regex.REVERSE,
)
DOMAIN = regex.compile(
    rf"(?:{LETTER}[{LETTER}-]{{0,62}}+\.){{1,16}}"
    rf"(?:xn--[A-Za-z0-9-]{{1,59}}|[A-Za-z]{{2,63}}|[{LETTER}--[\p{{Latin}}\d]]{{2,63}})"
    rf"|{UNSPACED}{{1,16}}\.(?:com?|net|org|cn|jp|kr|中国|中國|公司|广告|台灣|香港|한국|ไทย)(?:\.[a-z]{{2}})?"
    r"(?![a-z])",
    regex.VERSION1,
)
# `@` as it may be written. Each starts with a fixed byte, which is quick to look for.
AT_SIGNS = {
    b"@": rb"@(?<=\S@)",
    b"%": rb"%40",
    b"\\": rb"\\\\{0,3}(?:@|u0040|x40)",
    b"&": rb"&(?:#0{0,2}64|#x0{0,2}40|commat);",
    b"\xef": "\N{FULLWIDTH COMMERCIAL AT}".encode(),
}
# The bytes of which an address may be made, escapes included.
IN_ADDRESS = bytes(re.sub(rb"[^-+.'$\w\\%&#;\x80-\xff]", b"", bytes(range(256))))
MOST_BYTES, CONTEXT_BYTES = 1024, 48  # on either side of the sign, and beyond that

HEX = rb"[0-9A-Fa-f]"
# The first groups of the blocks that providers get. They leave out `a::b` and nearly all years.
PROVIDERS_GROUP = rb"(?:200[13]|2[4-9A-Fa-f]%b{2})" % HEX
# At least two, since `x[2400::2]` is a slice.
OTHER_GROUPS = rb"%b{1,4}(?:::?%b{1,4}){1,6}+(?:::)?+(?!\w|:%b)" % (HEX, HEX, HEX)
# Not within a longer run of numbers or groups, such as a key's fingerprint.
FIRST_NUMBER = regex.compile(r"(?ar)(?<!\w|\d\.)\d{1,3}")
FIRST_GROUP = regex.compile(r"(?ar)(?<!\w|[0-9A-Fa-f]{4}:)\w{4}")

# IANA's blocks that are not globally reachable. `is_global` differs from one Python to the next.
NOT_PUBLIC_V4 = [
    *map(IPv4Network, ["0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8"]),
    *map(IPv4Network, ["169.254.0.0/16", "172.16.0.0/12", "192.0.0.0/24", "192.0.2.0/24"]),
    *map(IPv4Network, ["192.168.0.0/16", "198.18.0.0/15", "198.51.100.0/24", "203.0.113.0/24"]),
    IPv4Network("240.0.0.0/4"),
]
NOT_PUBLIC_V6 = [IPv6Network("2001::/23"), IPv6Network("2001:db8::/32")]


class Found(NamedTuple):
    start: int
    end: int
    stand_in: bytes  # always the same, so that it depends on no other text and tells nothing


class Kind(NamedTuple):
    """A kind of address, and the sign by which it is found. `KINDS` lists them."""

    byte: int  # with which the sign starts
    sign: re.Pattern[bytes]
    address_at: Callable[[bytes, int, re.Match[bytes]], Found | None]


def clean(texts: list[bytes]) -> list[bytes]:
    for kind in KINDS:
        byte, search = kind.byte, kind.sign.search
        texts = [
            _replace_addresses(text, kind) if byte in text and search(text) else text
            for text in texts
        ]
    return texts


def _replace_addresses(text: bytes, kind: Kind) -> bytes:
    result, copied, earliest = bytearray(), 0, 0
    for sign in kind.sign.finditer(text):
        if found := kind.address_at(text, earliest, sign):
            result += text[copied : found.start]
            result += found.stand_in
            copied = found.end
        earliest = max(copied, sign.end())
    result += text[copied:]
    return bytes(result)


def _email_at(text: bytes, earliest: int, sign: re.Match[bytes]) -> Found | None:
    head = text[max(earliest, sign.start() - MOST_BYTES) : sign.start()]
    before = Unescaped(head[max(len(head.rstrip(IN_ADDRESS)) - CONTEXT_BYTES, 0) :])
    if not (mailbox := MAILBOX.match(before.text)):
        return None
    after = Unescaped(text[sign.end() : sign.end("domain") + 3])
    if not (domain := DOMAIN.match(after.text)):
        return None
    if _is_code(before.text[: mailbox.start()], mailbox[0], domain[0], after.text[domain.end() :]):
        return None
    start, end = before.bytes_in(*mailbox.span()), after.bytes_in(*domain.span())
    return Found(sign.start() - start, sign.end() + end, b"email%bexample.com" % sign[0])


def _ip_at(text: bytes, earliest: int, tail: re.Match[bytes]) -> Found | None:
    is_v6 = tail[0].startswith(b":")
    before = Unescaped(text[max(earliest, tail.start() - CONTEXT_BYTES) : tail.start()])
    head = (FIRST_GROUP if is_v6 else FIRST_NUMBER).match(before.text)
    if not head or not _is_public(address := head[0] + tail[0].decode()):
        return None
    after = text[tail.end() : tail.end() + CONTEXT_BYTES].decode(errors="replace")
    if not is_v6 and _is_version(before.text[: head.start()], address, after):
        return None
    start = tail.start() - before.bytes_in(*head.span())
    return Found(start, tail.end(), b"2001:db8::1" if is_v6 else b"192.0.2.1")


def _is_public(text: str) -> bool:
    try:
        if ":" in text:
            v6 = IPv6Address(text)
            return not any(v6 in network for network in NOT_PUBLIC_V6)
        v4 = IPv4Address(text)
        return not any(v4 in network for network in NOT_PUBLIC_V4)
    except ValueError:  # such as 1.2.3.999
        return False


def _email_kind(first: bytes, sign: bytes) -> Kind:
    """What may be its domain ends at the next such sign, so that no byte is looked at often."""
    domain = rb"(?:[-.\w\x80-\xee]|(?!%b)[\\%%&#;\xef-\xff]){4,%d}+" % (sign, MOST_BYTES)
    return Kind(first[0], re.compile(rb"%b(?=(?P<domain>%b))" % (sign, domain)), _email_at)


KINDS = [
    *(_email_kind(first, sign) for first, sign in AT_SIGNS.items()),
    Kind(ord("."), re.compile(rb"\.\d{1,3}\.\d{1,3}\.\d{1,3}(?!\w|\.\d)"), _ip_at),
    Kind(ord(":"), re.compile(rb":(?<=%b:)%b" % (PROVIDERS_GROUP, OTHER_GROUPS)), _ip_at),
]

# Code that has the shape of an address. Where it could well be either, it counts as an address.

# As in git@github.com, and in the remote git@example.org:team/repo.
GIT_REMOTE = re.compile(r"(?:git|hg)@(?:[\w.-]*(?:git(?:hub|lab|ee)|bitbucket)\.|[\w.-]+[:/][\w~])")
# As in react@18.0.0-rc.next, and in the matrix product x@self.net.
VERSION_OR_SELF = re.compile(r"v?\d+\.(?:\d|x\b)|self\.(?!com?\b|org\b)")
VARIABLE_BEFORE = re.compile(r"(?<!\w)\$\Z")
# These and the countries' two letters end nearly all addresses, and hardly any code.
COMMON_ENDING = re.compile(
    r"\.(?i:com|org|net|edu|gov|mil|info|biz|xyz|app|dev|email|online|site|shop|tech|cloud|club"
    r"|social|example|local|xn--)(?![a-z_])"
)
COUNTRY = re.compile(r"\.(?!to\()(?:[a-z]{2}|[A-Z]{2})(?![A-Za-z_])")
ATTRIBUTE_OR_FILE = re.compile(
    r"\.(?:m?[TH]|weights?|bias|data|grad|values?|real|imag|w[qkvo]|fc\d?"
    r"|png|jpe?g|gif|svg|webp|[jt]s|json|css|html|txt|tgz|service|socket|timer)\b"
)
MODULE = re.compile(r"(?:this|cls|np|jnp|numpy|torch|tf)\.")
CALL_OR_NAME = re.compile(r"\d*[(\[]|_[A-Za-z0-9]")
EXPRESSION_BEFORE = re.compile(r"(?:\breturn|\s[-+*]?=) \(*\Z")
ADDRESS_SETTING = re.compile(r"(?i)(?:mail|address|contact|author|user|from|to)\w* = \Z")

VERSION_BEFORE = regex.compile(
    r"""
        (?i:(?<!con)version|\bver\b|\bsection|\bchapter|\bclause|§)[ _=:"'(>.]{0,8}
        | (?<![^\s(])[A-Z][A-Za-z]{3,}/  # as in Chrome/120.0.6099.71
        | \w(?<![Ii][Pp])(?<!addr)(?<!host)(?<!src)(?<!dst)[=<>~]=  # as in a list of requirements
    """,
    regex.VERBOSE | regex.REVERSE,  # so `match` looks at the end
)
VERSION_AFTER = re.compile(
    r"\.(?:tar|tgz|zip|jar|whl|exe|nupkg)\b|[-.](?i:alpha|beta|rc|final|release|snapshot)(?![a-z])"
)


def _is_code(before: str, mailbox: str, domain: str, after: str) -> bool:
    """The matrix product `q@k.transpose(-1, -2)`, the file `logo@2x.png`, and the like."""
    if VERSION_OR_SELF.match(domain) or GIT_REMOTE.match(f"{mailbox}@{domain}{after}"):
        return True
    if VARIABLE_BEFORE.search(before[-2:]) and not after.startswith("$"):  # which closes TeX's math
        return True
    if COMMON_ENDING.search(domain):
        return False
    ending = domain[domain.rindex(".") :] + after[:3]
    if ATTRIBUTE_OR_FILE.search(ending):
        return True
    if COUNTRY.match(ending):
        return False
    is_computed = EXPRESSION_BEFORE.search(before) and not ADDRESS_SETTING.search(before)
    is_named = mailbox in ("this", "super") or MODULE.match(domain)  # Kotlin has this@Outer.size
    return bool(is_computed or is_named or CALL_OR_NAME.match(after))


def _is_version(before: str, number: str, after: str) -> bool:
    """Of four numbers with dots. If they end in .0.0 and are an address, it is a network's."""
    return bool(
        number.endswith(".0.0") or VERSION_BEFORE.match(before) or VERSION_AFTER.match(after)
    )


# Any number of backslashes starts an escape, since JSON may be nested in JSON.
ESCAPE = re.compile(
    r"""
      (?P<colour>(?:\x1b|\\++(?:u001[bB]|x1[bB]|033|e))\[[0-9;]*+m)
    | (?P<utf8>(?:%|\\++x)[c-fC-F][0-9a-fA-F](?:(?:%|\\++x)[89abAB][0-9a-fA-F]){1,3})
    | (?P<code>(?:%|\\++x)[0-9a-fA-F]{2}|\\++u[0-9a-fA-F]{4}|\\++U000[0-9a-fA-F]{5})
    | (?P<entity>&\#?[0-9a-zA-Z]{2,8};)
    | (?P<sign>\\++[-+_.'"])
    | (?P<control>\\++[bfnrt])
    | (?P<placeholder>%[sd](?![a-zA-Z]))
    """,
    re.VERBOSE,
)
ESCAPE_START = re.compile(r"[\\%&\x1b]")
TEXT_OR_ESCAPE = re.compile(rf"(?P<plain>[^\\%&\x1b]++)|{ESCAPE.pattern}|\\++|.", re.VERBOSE)


class Unescaped:
    """A short stretch of text, read through the escapes of JSON, source code, URLs and HTML."""

    def __init__(self, data: bytes) -> None:
        self.text = data.decode(errors="surrogateescape")
        self._written: Sequence[str] = self.text  # each character of `text`, as `data` has it
        if ESCAPE_START.search(self.text):
            written, characters = list[str](), []
            for part in TEXT_OR_ESCAPE.finditer(self.text):
                written += part["plain"] or [part[0]]
                characters.append(part["plain"] or _character_of(part[0]))
            self._written, self.text = written, "".join(characters)

    def bytes_in(self, start: int, end: int) -> int:
        """How many bytes of the data stand for `text[start:end]`."""
        return len("".join(self._written[start:end]).encode(errors="surrogateescape"))


@lru_cache(4096)
def _character_of(written: str) -> str:
    escape = ESCAPE.fullmatch(written)
    match escape.lastgroup if escape else "sign":
        case "utf8":
            return bytes.fromhex(re.sub(r"[%\\x]", "", written)).decode(errors="replace")[0]
        case "code":
            return chr(int(written.lstrip("%\\xuU"), 16))
        case "entity":
            return html.unescape(written)[:1] or "\n"
        case "sign":
            return written[-1]
    return "\n"  # which is part of no address
