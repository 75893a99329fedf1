"""Masks private keys and access tokens. Only letters take their place, so code stays valid.

The tokens' shapes are those that their services publish, as gitleaks (MIT) has collected them. The
patterns are also RE2's, which rules out nearly all texts at once, so they have no lookarounds.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import pairwise
from string import ascii_lowercase, ascii_uppercase, digits

from textprep.arrays import Ragged, arrow_strings

MASK = b"REDACTED"
ALNUM, HEX, URL_SAFE = "[A-Za-z0-9]", "[0-9a-f]", r"[\w-]"
# By service: what a token starts with, which stays, and what is masked.
SHAPES = {
    "AWS": ("AKIA|ASIA|ABIA|ACCA", "[A-Z0-9]{16}"),
    "Azure Storage": ("AccountKey=", "[A-Za-z0-9+/]{86}"),
    "Google": ("AIza", f"{URL_SAFE}{{35}}"),
    "Google OAuth": (r"GOCSPX-|ya29\.", f"{URL_SAFE}{{28,}}"),
    "DigitalOcean": ("do[opr]_v1_", f"{HEX}{{64}}"),
    "GitHub": ("gh[pousr]_", f"{ALNUM}{{36,}}"),
    "GitHub, fine-grained": ("github_pat_", r"\w{60,}"),
    "GitLab": ("gl(?:pat|dt|rt|ptt|cbt|oas|soat|ft|imt|agent)-", f"{URL_SAFE}{{20,}}"),
    "Atlassian": ("ATATT3", r"[\w=-]{100,}"),
    "Docker Hub": ("dckr_pat_", f"{URL_SAFE}{{27,}}"),
    "npm": ("npm_", f"{ALNUM}{{36}}"),
    "PyPI": ("pypi-AgE", f"{URL_SAFE}{{50,}}"),
    "RubyGems": ("rubygems_", f"{HEX}{{48}}"),
    "OpenAI, Anthropic": (r"sk-(?:proj|svcacct|admin|or-v1|ant-[a-z]+\d\d)-", f"{URL_SAFE}{{32,}}"),
    "OpenAI's older keys, and others like them": ("sk-|gsk_|xai-|pplx-|r8_", f"{ALNUM}{{32,}}"),
    "Hugging Face": ("hf_|api_org_", f"{ALNUM}{{34,}}"),
    "Databricks": ("dapi", f"{HEX}{{32}}"),
    "Slack": (r"xox[abeprs]-|xapp-\d-", "[0-9][A-Za-z0-9-]{20,}"),
    "Slack's hooks": (r"hooks\.slack\.com/(?:services|workflows|triggers)/", "[A-Za-z0-9/]{40,}"),
    "Discord's hooks": (r"discord(?:app)?\.com/api/webhooks/\d+/", f"{URL_SAFE}{{60,}}"),
    "Telegram": (r"(?:bot)?\d{8,10}:AA", f"{URL_SAFE}{{33}}"),
    "Stripe": ("[sr]k_(?:test|live|prod)_|whsec_", f"{ALNUM}{{20,}}"),
    "Square": ("sq0(?:atp|csp)-", f"{URL_SAFE}{{22,}}"),
    "Shopify": ("shp(?:at|ca|pa|ss)_", "[0-9a-fA-F]{32}"),
    "SendGrid": (r"SG\.", rf"{URL_SAFE}{{22}}\.{URL_SAFE}{{43}}"),
    "Twilio": ("SK", f"{HEX}{{32}}"),
    "Brevo": ("xkeysib-", f"{HEX}{{64}}-{ALNUM}{{16}}"),
    "Vault": (r"hv[sb]\.", f"{URL_SAFE}{{24,}}"),
    "Doppler": (r"dp\.pt\.", f"{ALNUM}{{43}}"),
    "Grafana, Sentry": ("glsa_|glc_|sntry[su]_", r"[\w+/]{32,}"),
    "New Relic": ("NRAK-", "[A-Z0-9]{27}"),
    "Linear, Notion": ("lin_api_|ntn_", f"{ALNUM}{{40,}}"),
    "Postman": ("PMAK-", f"{HEX}{{24}}-{HEX}{{34}}"),
    "Tailscale": ("tskey-(?:auth|api|client)-", f"{URL_SAFE}{{30,}}"),
    "age": ("AGE-SECRET-KEY-1", "[A-Z0-9]{58}"),
    "JSON Web Token": ("eyJ", rf"{URL_SAFE}{{10,}}\.eyJ{URL_SAFE}{{10,}}\.{URL_SAFE}{{20,}}"),
}
TOKEN = "|".join(f"(?:{start})({rest})" for start, rest in SHAPES.values())
# A value of no known shape must look random, and stand where a secret does.
SECRET_NAME = r"(?i:secret|token|passw(?:or)?d|(?:api|access|auth|private|account|client)[_-]?key)"
NAME_END = r"""[\w-]{0,20}(?:\\?["'\]]|\[\d*)*"""
OPERATOR = r"(?:(?:[: ] ?[&\w]+)?[ \t]*(?::=|=>|[:=>])\s*|,?[ \t]+)"  # or a #define's, a call's
QUOTED, BARE = r"""[br@]?\\?["'`]([\w!#$%&()*+,./:;=?@^~-]{20,})\\?["'`]""", r"([\w+/.~-]{20,})"
ASSIGNED = f"{SECRET_NAME}{NAME_END}{OPERATOR}(?:{QUOTED}|{BARE})"
IN_REQUEST = r"(?:Bearer|Basic) ([\w.~+/-]{24,})|://[\w.%+-]*:([\w%+~!.-]{10,})@"
KEY_START = r"----[- ]BEGIN[ A-Z0-9]{0,30} PRIVATE KEY(?: BLOCK)?[- ]----|Private-Lines: \d+"
ANY = "|".join([TOKEN, ASSIGNED, IN_REQUEST, KEY_START])

MOST_KEY_BYTES, LEAST_KEY_LINE = 20_000, 32
KEY_END = re.compile(rb"----[- ]END|Private-MAC")
# An escape, or a run of base64. JSON may escape its slashes, and a comment may start with two.
RUN = rb"((?:[A-Za-z0-9+/=]|\\/)+)"
ESCAPE_OR_RUN = re.compile(rb"\\+[^/\\]|^[ \t]*//+|" + RUN, re.MULTILINE)
PLACEHOLDER = re.compile(
    rb"(?i)example|sample|dummy|placeholder|changeme|redacted|your[_-]?(?:api|key|token|secret)"
    rb"|(?:^|[_-])(?:your|fake|test|mock|insert|here)(?:[_-]|$)|abcdefg|1234567"
    rb"|(?P<repeated>.)(?P=repeated){5}"
)
# A UUID, a URL, or a password's hash.
NO_SECRET = re.compile(
    rb"(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$|\w+://|\$\w+\$|(pbkdf2|sha\d+|md5|scrypt)[_$:-]"
)
# Hex is a hash, unless its name says otherwise.
NAME_OF_HEX_KEY = re.compile(rb"(?i)secret|key|[a-z][_-]?token")
NAME_OF_NO_SECRET = re.compile(
    rb"(?i)hash|digest|sha\d|md5|checksum|public|integrity|(_id|_url|_address|name)\W"
    rb"|(page|next|continuation)_?token|^:secret:"  # a place in a listing, and a name in an ARN
)
WORD = re.compile(rb"[A-Z][a-z]{2,}|[a-z]{3,}")
LEAST_BITS = 2.5  # a character. Random tokens of the shortest shape have 3.6
LEAST_CHANGES = 0.38  # between capitals, small letters, digits and signs. At random 0.62
MOST_IN_WORDS = 0.8  # of the characters. At random 0.3
LEAST_BYTES_FOR_RE2 = 32 << 10  # it compiles its pattern at every call

_TOKEN, _ASSIGNED, _IN_REQUEST, _KEY_START = (
    re.compile(pattern.encode()) for pattern in (TOKEN, ASSIGNED, IN_REQUEST, KEY_START)
)
# By byte, its kind from 1. What joins the words of a name has none.
KINDS = (ascii_uppercase, ascii_lowercase, digits, "!#$%&()*+,:;=?@^~")
_KIND_OF = bytes(sum(n * (chr(b) in kind) for n, kind in enumerate(KINDS, 1)) for b in range(256))


def clean(texts: list[bytes]) -> list[bytes]:
    if sum(map(len, texts)) < LEAST_BYTES_FOR_RE2:
        return list(map(mask_secrets, texts))
    import pyarrow.compute as pc  # slow to import

    column = arrow_strings(Ragged.of_bytes(texts)).cast("large_binary")
    pairs = zip(texts, pc.match_substring_regex(column, ANY).to_pylist(), strict=True)
    return [mask_secrets(text) if is_suspect else text for text, is_suspect in pairs]


def mask_secrets(text: bytes) -> bytes:
    text = _mask(text, _find_key_lines(text))
    for pattern, is_secret in (
        (_TOKEN, _is_token),
        (_ASSIGNED, _is_assigned),
        (_IN_REQUEST, _is_sent),
    ):
        text = _mask(text, filter(is_secret, pattern.finditer(text)))
    return text


def _mask(text: bytes, secrets: Iterable[re.Match[bytes]]) -> bytes:
    parts, end = list[bytes](), 0
    for found in secrets:
        start, stop = found.span(found.lastindex or 0)
        parts += text[end:start], MASK
        end = stop
    return b"".join([*parts, text[end:]])


def _value_of(found: re.Match[bytes]) -> bytes:
    return found[found.lastindex or 0]


def _is_token(found: re.Match[bytes]) -> bool:
    """Within a longer word, such as a line of base64, its start is there by chance."""
    before = found.string[max(found.start() - 3, 0) : found.start()]
    is_apart = not before[-1:].isalnum() or re.search(rb"(\\[nrt]|%[0-9A-F]{2})\Z", before)
    has_end = not found.string[found.end() : found.end() + 1].isalnum()
    return bool(is_apart) and has_end and _is_made_at_random(_value_of(found), 0)


def _is_assigned(found: re.Match[bytes]) -> bool:
    text, value, (start, end) = found.string, _value_of(found), found.span()
    word = re.search(rb"[:?&]?[\w-]*\Z", text[max(start - 30, 0) : start])
    name = (word[0] if word else b"") + text[start : found.start(found.lastindex or 0)]
    if found[2] and name[:1] not in b"?&":  # without quotes it may be a variable, or prose
        after = text[end : end + 1]
        is_code = after in (b"(", b"[", b")", b",") or (after == b";" and name.endswith(b" "))
        if is_code or b"." in value or not re.search(rb"[:=>]", name[1:]):
            return False
    is_listed = b"," in name and not re.search(rb"(?i)(key|secret|token|word)\W+\Z", name)
    if is_listed or NAME_OF_NO_SECRET.search(name):
        return False
    is_hex = re.fullmatch(rb"(0x)?[0-9a-fA-F]+", value)
    return not (is_hex and not NAME_OF_HEX_KEY.search(name)) and _is_sent(found)


def _is_sent(found: re.Match[bytes]) -> bool:
    """Letters of one case among digits change less often, and spell no names."""
    value = _value_of(found)
    if NO_SECRET.match(value) or value.isdigit():
        return False
    if value.isalnum() and value in (value.lower(), value.upper()):
        return _is_made_at_random(value, LEAST_CHANGES / 2)
    value = value.removeprefix(b"django-insecure-")
    return not _is_name(value) and _is_made_at_random(value, LEAST_CHANGES)


def _is_name(value: bytes) -> bool:
    return sum(map(len, WORD.findall(value))) >= MOST_IN_WORDS * len(value)


def _is_made_at_random(value: bytes, least_changes: float) -> bool:
    shares = [count / len(value) for count in Counter(value).values()]
    if PLACEHOLDER.search(value) or -sum(share * math.log2(share) for share in shares) < LEAST_BITS:
        return False
    neighbours = list(pairwise(value.translate(_KIND_OF)))
    changes = sum(bool(first and second) and first != second for first, second in neighbours)
    return changes >= least_changes * len(neighbours)


def _find_key_lines(text: bytes) -> Iterator[re.Match[bytes]]:
    """Each line of base64 apart, since quotes and operators may stand between them."""
    starts = list(_KEY_START.finditer(text))
    for start, after in zip(starts, [*starts[1:], None], strict=False):
        limit = min(after.start() if after else len(text), start.end() + MOST_KEY_BYTES)
        end = KEY_END.search(text, start.end(), limit)
        lines = _find_full_lines(text, start.end(), end.start() if end else limit)
        yield from lines
        if lines and end:
            # The last line is shorter, and PGP has a checksum. They are set off as the others are.
            gap = text[lines[-2].end() if lines[1:] else start.end() : lines[-1].start()]
            pattern = re.compile(rb"\s*".join([b"", *map(re.escape, gap.split()), RUN]))
            line = lines[-1]
            for _ in range(2):
                if short := pattern.match(text, line.end(), end.start()):
                    yield (line := short)


def _find_full_lines(text: bytes, start: int, end: int) -> list[re.Match[bytes]]:
    """They follow a key's heading and one another closely. A key may begin with many zeros."""
    lines: list[re.Match[bytes]] = []
    for run in ESCAPE_OR_RUN.finditer(text, start, end):
        if run.start() > (lines[-1].end() + 100 if lines else start + 200):
            break
        if len(run[1] or b"") >= LEAST_KEY_LINE and not _is_name(run[1]):
            if lines or _is_made_at_random(re.sub(rb"A{3,}", b"A", run[1]), LEAST_CHANGES / 2):
                lines.append(run)
    return lines
