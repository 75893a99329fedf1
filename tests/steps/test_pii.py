import ipaddress
import json
from urllib.parse import quote, unquote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import build, documents, reference, write

from textprep.cleaning import clean, mask_private

EMAIL, IPV4, IPV6 = "email@example.com", "192.0.2.1", "2001:db8::1"


def cleaned(*texts):
    return [text.decode() for text in clean([text.encode() for text in texts], ["pii"])]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Write to Jo.Doe+news@mail.example.co.uk.", f"Write to {EMAIL}."),
        ("<a@b.org>,c_d@163.com;josé@münchen.de", f"<{EMAIL}>,{EMAIL};{EMAIL}"),
        ("https://x.org/find?to=jo@x.org&n=1", f"https://x.org/find?to={EMAIL}&n=1"),
        ("send(b'jo@x.org') or...jo@x.xn--p1ai", f"send(b'{EMAIL}') or...{EMAIL}"),
        ("请联系jo@x.cn或8.8.8.8谢谢", f"请联系{EMAIL}或{IPV4}谢谢"),
        ("root@8.8.8.8:22, 1.1.1.1/24 or 172.32.0.1.", f"root@{IPV4}:22, {IPV4}/24 or {IPV4}."),
        ("[2001:4860:4860::8888]:53, IPv6:2A00:1450:4001::.", f"[{IPV6}]:53, IPv6:{IPV6}."),
        ("2606:4700:0:0:0:0:0:1111: refused", f"{IPV6}: refused"),
        ("sean.o'neil@x.org, 'd’angelo@x.it', 'o''neil@x.ie'", f"{EMAIL}, '{EMAIL}', '{EMAIL}'"),
        (
            "иван@пример.рф, nguyễn@x.vn, सीता@x.in，田中@例子.中国",
            f"{EMAIL}, {EMAIL}, {EMAIL}，{EMAIL}",
        ),
        ("jo@x.com으로 ✉️jo@x.de(work) ke$ha@x.photography", f"{EMAIL}으로 ✉️{EMAIL}(work) {EMAIL}"),
        ("git@jo.dev wrote; email = jo@x.museum", f"{EMAIL} wrote; email = {EMAIL}"),
        ("to = jo@tf.uni-x.de; y = f(jo@x.org)", f"to = {EMAIL}; y = f({EMAIL})"),
        ("curl -v 8.8.8.8, ip.addr==8.8.4.4", f"curl -v {IPV4}, ip.addr=={IPV4}"),
        (r"a\nkim@x.org\n8.8.8.8\t2a00:1:2::3\\n8.8.8.8", rf"a\n{EMAIL}\n{IPV4}\t{IPV6}\\n{IPV4}"),
        (r"\u003ckim@x.org\u003e8.8.8.8", rf"\u003c{EMAIL}\u003e{IPV4}"),
        (r"b'jos\xc3\xa9@x.org' o\'neil@x.org a\_b@x\.org", f"b'{EMAIL}' {EMAIL} {EMAIL}"),
        (r"kim\u0040x.org kim\@x.org", r"email\u0040example.com email\@example.com"),
        ("?q=hi%20kim%40x.org%2C8.8.8.8", f"?q=hi%20email%40example.com%2C{IPV4}"),
        ("&lt;o&#39;neil&#64;x&#46;org&gt;", "&lt;email&#64;example.com&gt;"),
        ("\x1b[32m8.8.8.8 \x1b[1mjo@x.org", f"\x1b[32m{IPV4} \x1b[1m{EMAIL}"),
    ],
)
def test_addresses_are_replaced_and_stand_ins_stay(text, expected):
    assert cleaned(text, expected) == [expected, expected]


@pytest.mark.parametrize(
    "text",
    [
        "10.0.0.1 127.0.0.1 192.168.1.1 172.31.0.1 100.64.0.1 169.254.0.1 0.0.0.0 255.255.255.0",
        "1.2.3.4.5 1.3.6.1.4.1.311 v1.2.3.4 1.2.3.4a 1.2.3.256 1234.2.3.4 1.000.000.000 1.2.3",
        "a::b std::vector dead::beef x[2400::2] 12:30:45 2020:01:02::12:30 00:1a:2b:3c:4d:5e",
        "::1 fe80::1:2 fd00:1:2::3 2001:db8:1::2 ab12:2a00:1:2:3:4:5:6:7 2a00:1:2:3:4:5:6:7:8",
        "@name a@b x@w.T a @-@ b +@pytest.mark.ray https://medium.com/@jo.doe",
        "logo@2x.png react@18.0.0-rc.next actions/checkout@v4.1.x getty@tty1.service",
        "q@k.transpose(-1,-2) q@k.mT x@self.net(y) x@np.eye(3) a@b.to(device) x@w.mul(2)",
        "x@layer.weight x@layer.dense.T h@params.w_out x@model.layers[0] obj@meta.data",
        "out = attn@cache.keys\nreturn x@model.proj\nthis@Outer.size",
        r"import x\n@app.route('/')\n\t@pytest.fixture a[1::2] a[::2]",
        "git@github.com:a/b.git ssh://git@code.x.org/a ssh -T git@gitlab.com",
        "ssh $user@x.org; '%s@x.org' % name",
        'Version="1.2.3.4" opencv==4.8.0.76 Chrome/120.0.99.71 a-1.2.3.4.tar.gz §4.2.1.3 8.1.0.0',
    ],
)
def test_what_is_no_public_address_stays(text):
    assert cleaned(text) == [text]


names = st.from_regex(r"[a-zéя]{3}([.'_+-]?[a-z0-9éя]){0,8}", fullmatch=True)
emails = st.builds("{}@{}{}".format, names, st.sampled_from(["x", "mü-1.b"]), st.just(".org"))
ips = st.ip_addresses(network="93.184.216.0/24") | st.ip_addresses(network="2a00:1:1::/48")
gaps = st.sampled_from([*' \n\t\r"<>,(/=😀日\xa0', " and ", ": "])
parts = st.lists(st.tuples(gaps, emails | ips.map(str), gaps), max_size=4)


@settings(max_examples=75)
@given(parts)
def test_addresses_go_whole_and_all_else_stays_in_any_encoding(parts):
    text = "".join(map("".join, parts))
    stand_ins = [EMAIL if "@" in part[1] else IPV6 if ":" in part[1] else IPV4 for part in parts]
    expected = "".join(a + new + b for (a, _, b), new in zip(parts, stand_ins, strict=True))
    encodings = [text, json.dumps(text), json.dumps(json.dumps(text)), quote(text, safe=":")]
    plain, once, twice, url = cleaned(*encodings)
    assert plain == json.loads(once) == json.loads(json.loads(twice)) == unquote(url) == expected


FRAGMENTS = [*"@@@...:\\\\'\"%&;\nnu08é日", "jo", "@x.org", "8.8.8.8", "u0040", "40", "2a00:1:2::3"]


@settings(max_examples=200)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=20).map("".join), st.booleans())
def test_json_stays_valid(text, is_ascii):
    [result] = cleaned(json.dumps([text], ensure_ascii=is_ascii))
    assert len(json.loads(result)) == 1


def test_a_record_is_masked_at_any_depth_and_loses_no_value():
    picture = b"\0jo@x.org"
    record = {"a": [{"b": "jo@x.org"}, 1], "c": {"jo@x.org": b"8.8.8.8", "al@x.org": picture}}
    names = {EMAIL: IPV4.encode(), f"{EMAIL} 2": picture}
    assert mask_private(record, ["pii"]) == {"a": [{"b": EMAIL}, 1], "c": names}


def test_public_is_what_ipaddress_calls_global():
    seconds = [0, 1, 15, 16, 17, 18, 19, 20, 31, 32, 51, 63, 64, 127, 128, 168, 169, 253, 254, 255]
    addresses = [f"{first}.{second}.1.1" for first in range(256) for second in seconds]
    addresses += [
        f"{start}.{third}.1" for start in ("192.0", "198.51", "203.0") for third in range(256)
    ]
    expected = [IPV4 if ipaddress.ip_address(ip).is_global else ip for ip in addresses]
    assert cleaned(*addresses) == expected


@pytest.mark.parametrize("unit", ["a", "@", "a@", "a.", "@a.", "1.", "2a00:", "a-", "\\", "%40"])
def test_a_long_run_ends(unit):
    """With time that grows as the square, this would take minutes."""
    text = "a@" + unit * 100_000 + "@"
    assert cleaned(f"{text} jo@x.org") == [f"{text} {EMAIL}"]


def test_a_build_tokenizes_the_stand_ins(tmp_path, out):
    build(write(tmp_path / "in.jsonl", ["jo@x.org at 8.8.8.8"]), out, clean="pii", eos=False)
    assert documents(out) == [reference()(f"{EMAIL} at {IPV4}")]
