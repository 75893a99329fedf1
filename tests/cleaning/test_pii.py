import ipaddress
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import build, documents, reference, write

from textprep.cleaning import clean

EMAIL, IPV4, IPV6 = "email@example.com", "192.0.2.1", "2001:db8::1"
ALNUM = "A-Za-z0-9À-ÖØ-öø-ȿ"


def cleaned(*texts):
    return [text.decode() for text in clean([text.encode() for text in texts], ["pii"])]


def plain_pii(text):
    def ip(found):
        try:
            address = ipaddress.ip_address(found[0])
        except ValueError:
            return found[0]
        # Python's releases disagree about parts of these two blocks.
        disputed = ipaddress.ip_network("192.0.0.0/24" if address.version == 4 else "2001::/23")
        if not address.is_global or address in disputed:
            return found[0]
        return IPV4 if address.version == 4 else IPV6

    text = re.sub(
        rf"[{ALNUM}_](?:[{ALNUM}_%+-]|\.(?!\.)){{0,63}}"
        r"@(?![0-9]{1,9}\.[0-9]|[0-9]x\.(?:png|jpe?g|gif|svg|webp))"
        rf"(?:[{ALNUM}][{ALNUM}-]{{0,62}}\.){{1,16}}(?:xn--[A-Za-z0-9-]{{1,59}}|[A-Za-z]{{2,63}})",
        EMAIL,
        text,
    )
    text = re.sub(r"(?a)(?<!\w)(?<!\d\.)\d{1,3}(\.\d{1,3}){3}(?!\w|\.\d)", ip, text)
    return re.sub(
        r"(?ai)(?<!\w)(?<![\da-f]{4}:)(200[13]|2[4-9a-f][\da-f]{2}):[\da-f]{1,4}"
        r"(?>(::?[\da-f]{1,4}){1,6}(::)?)(?!\w|:[\da-f])",
        ip,
        text,
    )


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
        "logo@2x.png react@18.0.0-rc.next",
    ],
)
def test_what_is_no_public_address_stays(text):
    assert cleaned(text) == [text]


FRAGMENTS = [
    *"@@@...:::  -_+%/'\n0189afAxé×ɏ日",
    *["jo", "com", ".com", "@x.org", "xn--", "2x.png", "a" * 62, "é" * 63, "b." * 15],
    *["8.8", "8.8.8.8", "10.", "192.168.", "255", "256", "::", "2a00:", "2001:", "db8:", "1450:1"],
]
octets = st.sampled_from([0, 2, 8, 10, 16, 18, 19, 31, 32, 51, 64, 100, 113, 127, 128, 168, 254])
firsts = st.sampled_from([100, 169, 172, 192, 198, 203, 223, 224, 239, 240]) | octets
parts = st.one_of(
    st.sampled_from(FRAGMENTS),
    st.lists(st.sampled_from(FRAGMENTS), max_size=12).map("".join),
    st.builds("{}.{}.{}.{}".format, firsts, octets, octets, octets),
    st.ip_addresses(network="2000::/4").map(str),
    st.builds("{}@{}.org".format, st.text("aé._+", max_size=4), st.text("a1.-", max_size=4)),
)


@settings(max_examples=200)
@given(st.lists(st.lists(parts, max_size=8).map("".join), max_size=3))
def test_it_equals_the_plain_reference_in_any_batch(texts):
    assert cleaned(*texts) == list(map(plain_pii, texts))


def test_public_is_what_ipaddress_calls_global():
    seconds = [0, 1, 15, 16, 17, 18, 19, 20, 31, 32, 51, 63, 64, 127, 128, 168, 169, 253, 254, 255]
    addresses = [f"{first}.{second}.1.1" for first in range(256) for second in seconds]
    addresses += [
        f"{start}.{third}.1" for start in ("192.0", "198.51", "203.0") for third in range(256)
    ]
    expected = [IPV4 if ipaddress.ip_address(one).is_global else one for one in addresses]
    assert cleaned(*addresses) == expected


@pytest.mark.parametrize("unit", ["a", "@", "a@", "a.", "@a.", "1.", "2a00:", "a-"])
def test_a_long_run_ends(unit):
    """With time that grows as the square, this would take hours."""
    text = "a@" + unit * 300_000 + "@"
    assert cleaned(f"{text} jo@x.org") == [f"{text} {EMAIL}"]


def test_a_build_tokenizes_the_stand_ins(tmp_path, out):
    build(write(tmp_path / "in.jsonl", ["jo@x.org at 8.8.8.8"]), out, clean="pii", eos=False)
    assert documents(out) == [reference()(f"{EMAIL} at {IPV4}")]
