"""Code that has the shape of an address. Where it could well be either, it counts as an address."""

import re

import regex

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


def is_code(before: str, mailbox: str, domain: str, after: str) -> bool:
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


def is_version(before: str, number: str, after: str) -> bool:
    """Of four numbers with dots. If they end in .0.0 and are an address, it is a network's."""
    return bool(
        number.endswith(".0.0") or VERSION_BEFORE.match(before) or VERSION_AFTER.match(after)
    )
