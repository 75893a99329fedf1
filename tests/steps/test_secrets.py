"""`--clean secrets`. Every secret here is made up as the tests run."""

import ast
import base64
import hashlib
import json
import random
import string
import uuid

import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import snapshot, write

import textprep
from textprep.cleaning import secrets
from textprep.inspection.report import render

ALNUM, HEX = string.ascii_letters + string.digits, "0123456789abcdef"
CAPITALS = string.ascii_uppercase + "234567"
DRAW = random.Random(0)


def made(count, alphabet=ALNUM):
    return "".join(DRAW.choices(alphabet, k=count))


def masked(text):
    return secrets.clean([text.encode()])[0].decode()


TOKENS = {
    "AKIA": made(16, CAPITALS),
    "ghp_": made(36),
    "github_pat_": f"{made(22)}_{made(59)}",
    "glpat-": made(20),
    "AIza": made(35),
    "hf_": made(34, string.ascii_letters),
    "npm_": made(36),
    "sk-": made(48),
    "sk-proj-": f"{made(74)}-{made(80)}",
    "sk-ant-api03-": made(95),
    "sk_live_": made(24),
    "xoxb-": f"{made(12, string.digits)}-{made(12, string.digits)}-{made(24)}",
    "https://hooks.slack.com/services/": f"T{made(8, CAPITALS)}/B{made(10, CAPITALS)}/{made(24)}",
    "SG.": f"{made(22)}.{made(43)}",
    "SK": made(32, HEX),
    "dop_v1_": made(64, HEX),
    "eyJ": f"{made(33)}.eyJ{made(60)}.{made(43)}",
}
PLACES = ['key = "{}"', "export KEY={}\n", "<key>{}</key>", '"a\\n{}"', "?key={}&b", "# see {}."]
OTHER_LANGUAGES = [
    *('API_KEY \t  = b"{}"', 'const API_KEY: &str = "{}";', 'var apiKey string = "{}"'),
    *('char api_key[] = "{}";', '#define API_KEY "{}"', '"{{\\"api_key\\": \\"{}\\"}}"'),
    *('token =\n  "{}"', "<password>{}</password>", "(/a?access_token={})", "Password={};"),
    *('define("API_KEY", "{}");', "Authorization: Basic {}"),
]
ASSIGNED = [
    ('aws_secret_access_key = "{}"', f"{made(19)}/{made(20)}"),
    ("DB_PASSWORD={}\n", made(24)),
    ('{{"clientSecret": "{}"}}', made(32)),
    ("API_KEY: str = '{}'", made(32, HEX)),
    *((place, made(32)) for place in OTHER_LANGUAGES),
    ("JWT_SECRET={}", made(64, HEX)),
    ("Authorization: Bearer {}", made(40, HEX)),
    ("SECRET_KEY = '{}'", "django-insecure-" + made(50, ALNUM[:26] + HEX[:10] + "!@#$%^&*(-_=+)")),
    ("client-key-data: {}", made(200)),
    ('headers["Authorization"] = "Bearer {}"', made(40)),
    ("postgres://mill:{}@db/a", made(20)),
]
HARMLESS = [
    f'sha256 = "{hashlib.sha256().hexdigest()}"',
    f'token = "{hashlib.sha1().hexdigest()}"',
    f'api_key_hash = "{hashlib.md5().hexdigest()}"',
    f'password_hash = "{made(40)}"',
    f'api_key = "{uuid.uuid5(uuid.NAMESPACE_DNS, "a")}"',
    f'"integrity": "sha512-{made(86)}=="',
    f"data = '{made(30)}ghp_{made(36)}'",
    "AKIA" + "IOSFODNN7EXAMPLE",
    "ghp_" + "x" * 36,
    "sk-proj-" + "your-key-goes-in-here-before-running",
    "ghp_" + string.ascii_lowercase + string.digits,
    'api_key = "YOUR_API_KEY_GOES_RIGHT_HERE"',
    "token = parseBase64TokenFromHeaderV2;",
    '{"token_config": Qwen2_5OmniToken2WavConfig, "b": 1}',
    f'"NextPageToken": "{made(40)}"',
    "arn:aws:secretsmanager:us-west-2:000000000000:secret:MyTestDatabaseSecret-a1b2c3",
    '["Qwen2_5OmniToken2WavDiTModel", "Qwen2_5OmniToken2WavBigVGANModel"]',
    "secret = cfg.s3.k8sV1Secret.b64Data",
    f"IERC20 token = 0x{made(40, HEX + 'ABCDEF')};",
    f'password = "$2b$12${made(53)}"',
    'a("-----BEGIN PRIVATE KEY-----"); PKCS8EncodedKeySpecFactory2ForRsaKeys("-----END")',
    "self.secret = self.read_secret_from_file(path)",
    "secret_key = os.environ.DJANGO_SECRET_KEY",
    "postgres://user:some_password@localhost",
    'if a.startswith("-----BEGIN PRIVATE KEY-----") and a.endswith("-----END PRIVATE KEY-----"): b',
    f"-----BEGIN PUBLIC KEY-----\n{made(64)}\n-----END PUBLIC KEY-----",
]


@pytest.mark.parametrize("start", TOKENS)
def test_a_token_goes_wherever_it_stands(start):
    for place in PLACES:
        assert masked(place.format(start + TOKENS[start])) == place.format(f"{start}REDACTED")


@pytest.mark.parametrize(("place", "value"), ASSIGNED, ids=[place for place, _ in ASSIGNED])
def test_a_random_value_goes_where_a_secret_stands(place, value):
    assert masked(place.format(value)) == place.format("REDACTED")


def test_hashes_uuids_placeholders_and_code_stay():
    assert list(map(masked, HARMLESS)) == HARMLESS


def key_lines(size=610):
    body = base64.b64encode(DRAW.randbytes(size)).decode()
    return [body[start : start + 64] for start in range(0, len(body), 64)]


@pytest.mark.parametrize("kind", ["RSA ", "OPENSSH ", "", "EC "])
@pytest.mark.parametrize(
    "spell",
    [
        lambda lines: 'key = """{}"""'.format("\n".join(lines)),
        lambda lines: "key = " + json.dumps("\n".join(lines)),
        lambda lines: "key = ({})".format(" +\n  ".join(f'b"{line}\\n"' for line in lines)),
        lambda lines: "\n".join(f'parts.append("{line}")' for line in lines),
    ],
)
def test_a_private_key_goes_and_its_code_stays_valid(kind, spell):
    start, end = (f"-----{word} {kind}PRIVATE KEY-----" for word in ("BEGIN", "END"))
    lines = key_lines(48 if kind == "EC " else 580)
    after = f"\nsha = '{made(64)}'\n"
    found = masked(spell([start, *lines, end]) + after)
    assert found == spell([start, *["REDACTED"] * len(lines), end]) + after and ast.parse(found)


def test_code_between_a_key_and_its_end_stays():
    code = 'k = "-----BEGIN PRIVATE KEY-----\\n{}\\n{}"\nreturn k + os.linesep + "-----END"'
    assert masked(code.format(made(64), made(8))) == code.format("REDACTED", "REDACTED")


def test_a_key_that_is_cut_short_or_has_escaped_slashes_goes():
    start, lines = "-----BEGIN " + "PRIVATE KEY-----", key_lines(480)
    assert masked("\n".join([start, *lines, "more"])) == start + "\nREDACTED" * 10 + "\nmore"
    in_json = json.dumps("\n".join([start, *lines, "-----END"])).replace("/", "\\/")
    assert json.loads(masked(in_json)) == start + "\nREDACTED" * 10 + "\n-----END"


PARTS = [*HARMLESS, *(start + rest for start, rest in TOKENS.items()), "\n", "é", " ", '"']
PARTS += [place.format(value) for place, value in ASSIGNED]


@given(st.lists(st.lists(st.sampled_from(PARTS), max_size=3).map("".join), max_size=4))
def test_ruling_texts_out_first_changes_nothing(texts):
    texts = [text.encode() for text in texts]
    padding = b" " * secrets.LEAST_BYTES_FOR_RE2
    assert secrets.clean([*texts, padding]) == [*map(secrets.mask_secrets, texts), padding]


def test_no_secret_stays_in_another_field_the_cache_or_the_report(tmp_path, out, inspect):
    token = "ghp_" + TOKENS["ghp_"]
    records = [{"text": f"a {token} {n}", "note": token, "n": n} for n in range(3)]
    file = write(tmp_path / "a.jsonl", "\n".join(map(json.dumps, records)).encode())
    steps = [{"where": "n > 0"}, {"dedup": True}, {"where": "n > 1"}, {"clean": "secrets"}]
    textprep.curate(file, out, steps=steps, executor="inline")
    [name] = (name for name in snapshot(out) if name.startswith("train/"))
    assert pq.read_table(out / name).to_pylist() == [
        {"text": "a ghp_REDACTED 2", "note": "ghp_REDACTED", "n": 2}
    ]
    shown = inspect(out, "--dropped") + inspect(out, "--id", "a.jsonl:3") + render(str(out))
    assert "ghp_REDACTED 1" in shown and token not in shown
    assert not any(token.encode() in p.read_bytes() for p in out.rglob("*") if p.is_file())
