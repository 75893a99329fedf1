"""Masks private keys and access tokens. Only letters take their place, so code stays valid.

The tokens' shapes are those that their services publish, as gitleaks (MIT) has collected them. The
patterns are also RE2's, which rules out nearly all texts at once, so they have no lookarounds.
"""

import math
import re
from collections import Counter
from itertools import pairwise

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
SECRET_NAME = r"(?i:secret|token|passw(?:or)?d|(?:api|access|auth|private|account)[_-]?key)"
ASSIGNED = rf"""{SECRET_NAME}\w{{0,20}}["'\]]* ?(?::=|=>|[:=]|: ?\w+ =) *["'`]?([\w+/.~-]{{20,}})"""
IN_REQUEST = r"Bearer ([\w.~+/-]{24,})|://[\w.%+-]*:([\w%+~!.-]{10,})@"
KEY_START = r"-----BEGIN[ A-Z0-9]{0,30} PRIVATE KEY(?: BLOCK)?-----|Private-Lines: \d"
ANY = "|".join([TOKEN, ASSIGNED, IN_REQUEST, KEY_START])

KEY = re.compile(
    rf"(?s)(?:{KEY_START})(.{{0,20000}}?)(?:(-----END|Private-MAC)|(?=-----BEGIN))|(?:{KEY_START})(.{{0,20000}})".encode()
)
# An escape, or a run of base64. JSON may escape its slashes, and a comment may start with two.
ESCAPE_OR_RUN = re.compile(rb"\\+[^/\\]|^[ \t]*//+|((?:[A-Za-z0-9+/=]|\\/)+)", re.MULTILINE)
LEAST_KEY_LINE = 32
PLACEHOLDER = re.compile(
    rb"(?i)example|sample|dummy|placeholder|changeme|redacted|your[_-]?(api|key|token|secret)"
    rb"|(^|[_-])(your|fake|test|mock|insert|here)([_-]|$)|abcdefg|1234567|(.)\5{5}"
)
UUID = re.compile(rb"(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
# Hex is a hash, unless its name says otherwise.
NAME_OF_HEX_KEY = re.compile(
    rb"(?i)(api|access|auth|client|app|consumer)[_-]?(key|token|secret)|secret_?key"
)
NAME_OF_NO_SECRET = re.compile(
    rb"(?i)hash|digest|sha\d|md5|checksum|public|integrity|(_id|_url|_address|name)\W"
    rb"|(page|next|continuation)_?token|^:secret:"  # a place in a listing, and a name in an ARN
)
LEAST_BITS = 2.5  # a character. Random tokens of the shortest shape have 3.6
LEAST_CHANGES = 0.38  # between capitals, small letters and digits. At random 0.62, in names 0.3
MOST_IN_WORDS = 0.75  # of the characters. At random 0.2
LEAST_BYTES_FOR_RE2 = 32 << 10  # it compiles its pattern at every call

_TOKEN, _ASSIGNED, _IN_REQUEST = (re.compile(p.encode()) for p in (TOKEN, ASSIGNED, IN_REQUEST))
_CLASSES = bytes(
    1 if chr(byte).isupper() else 2 if chr(byte).islower() else 3 if chr(byte).isdigit() else 0
    for byte in range(128)
) + bytes(128)


def clean(texts: list[bytes]) -> list[bytes]:
    if sum(map(len, texts)) < LEAST_BYTES_FOR_RE2:
        return list(map(mask_secrets, texts))
    import pyarrow.compute as pc  # slow to import

    column = arrow_strings(Ragged.of_bytes(texts)).cast("large_binary")
    pairs = zip(texts, pc.match_substring_regex(column, ANY).to_pylist(), strict=True)
    return [mask_secrets(text) if is_suspect else text for text, is_suspect in pairs]


def mask_secrets(text: bytes) -> bytes:
    text = KEY.sub(_mask_key, text)
    for pattern, is_secret in (
        (_TOKEN, _is_token),
        (_ASSIGNED, _is_assigned),
        (_IN_REQUEST, _is_sent),
    ):
        parts, end = list[bytes](), 0
        for found in filter(is_secret, pattern.finditer(text)):
            start, stop = found.span(found.lastindex or 0)
            parts += text[end:start], MASK
            end = stop
        text = b"".join([*parts, text[end:]])
    return text


def _value_of(found: re.Match[bytes]) -> bytes:
    return found[found.lastindex or 0]


def _is_token(found: re.Match[bytes]) -> bool:
    """Within a longer word, such as a line of base64, its start is there by chance."""
    before = found.string[max(found.start() - 3, 0) : found.start()]
    is_apart = not before[-1:].isalnum() or re.search(rb"(\\[nrt]|%[0-9A-F]{2})\Z", before)
    has_end = not found.string[found.end() : found.end() + 1].isalnum()
    return bool(is_apart) and has_end and _is_made_at_random(_value_of(found), 0)


def _is_assigned(found: re.Match[bytes]) -> bool:
    value, start = _value_of(found), found.start()
    word = re.search(rb":?[\w-]*\Z", found.string[max(start - 30, 0) : start])
    name = (word[0] if word else b"") + found.string[start : found.start(1)]
    # Before these it is a variable. A literal would have a quote there.
    is_code = found.string[found.end() : found.end() + 1] in (b"(", b"[", b")", b",")
    if is_code or UUID.fullmatch(value) or NAME_OF_NO_SECRET.search(name):
        return False
    if value in (value.lower(), value.upper()):
        is_key = value.isalnum() and not value.lower().startswith(b"0x") and not value.isdigit()
        return is_key and bool(NAME_OF_HEX_KEY.search(name)) and _is_made_at_random(value, 0.2)
    in_words = sum(map(len, re.findall(rb"[A-Z]?[a-z]{3,}", value)))
    return in_words < MOST_IN_WORDS * len(value) and _is_made_at_random(value, LEAST_CHANGES)


def _is_sent(found: re.Match[bytes]) -> bool:
    value = _value_of(found)
    return not UUID.fullmatch(value) and _is_made_at_random(value, LEAST_CHANGES)


def _is_made_at_random(value: bytes, least_changes: float) -> bool:
    shares = [count / len(value) for count in Counter(value).values()]
    if PLACEHOLDER.search(value) or -sum(share * math.log2(share) for share in shares) < LEAST_BITS:
        return False
    neighbours = list(pairwise(value.translate(_CLASSES)))
    changes = sum(bool(first and second) and first != second for first, second in neighbours)
    return changes >= least_changes * len(neighbours)


def _mask_key(found: re.Match[bytes]) -> bytes:
    """Each line of base64 apart, since quotes and operators may stand between them."""
    group = 3 if found[1] is None else 1
    runs = [run for run in ESCAPE_OR_RUN.finditer(found[group]) if re.search(rb"\w", run[1] or b"")]
    lines: list[re.Match[bytes]] = []
    for run in runs:
        # A key's lines follow its start and one another closely. It may begin with many zeros.
        if run.start() - (lines[-1].end() if lines else 0) > (100 if lines else 200):
            break
        if len(run[0]) >= LEAST_KEY_LINE and (lines or _is_key_line(run[0])):
            lines.append(run)
    if lines and found[2]:  # the last line is shorter. Words that also stand between lines are code
        code = {run[0] for run in runs if run.start() < lines[-1].start()}
        tail = [run for run in runs if run.start() > lines[-1].start() and run[0] not in code]
        lines += tail if len(found[1]) - lines[-1].end() < 200 else []
    body, parts, end = found[group], list[bytes](), 0
    for line in lines:
        parts += body[end : line.start()], MASK
        end = line.end()
    start, stop = (at - found.start() for at in found.span(group))
    return b"".join([found[0][:start], *parts, body[end:], found[0][stop:]])


def _is_key_line(run: bytes) -> bool:
    return _is_made_at_random(re.sub(rb"A{3,}", b"A", run), LEAST_CHANGES / 2)
