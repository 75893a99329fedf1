"""GPT-2's spelling of bytes as visible characters, which `tokenizer.json` files use."""

_VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_HIDDEN = [byte for byte in range(256) if byte not in _VISIBLE]
_TO_CHARACTER = {byte: 256 + index for index, byte in enumerate(_HIDDEN)}
_TO_BYTE = {code: byte for byte, code in _TO_CHARACTER.items()}


def spell(token: bytes) -> str:
    """`b" a"` is "Ġa"."""
    return token.decode("latin-1").translate(_TO_CHARACTER)


def unspell(token: str) -> bytes:
    try:
        return token.translate(_TO_BYTE).encode("latin-1")
    except UnicodeEncodeError:  # a token that was put in by hand
        return token.encode()
