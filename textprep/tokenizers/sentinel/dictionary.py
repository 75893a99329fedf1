"""fairseq's `dict.txt`: a symbol and a count on each line."""

from textprep.errors import DataError

SPECIAL_SYMBOLS = {"bos": "<s>", "pad": "<pad>", "eos": "</s>", "unk": "<unk>"}  # ids 0 to 3
FULL_LINES = 100261  # cl100k_base's ranks and its five special tokens
OVERWRITE = " #fairseq:overwrite"


def default_dictionary() -> bytes:
    return b"".join(b"t%d 1\n" % rank for rank in range(FULL_LINES))


def parse_dictionary(data: bytes, place: str) -> list[str]:
    """The symbols by id, starting with the four that no file lists."""
    symbols = list(SPECIAL_SYMBOLS.values())
    seen = set(symbols)
    for number, line in enumerate(data.splitlines(), 1):
        try:
            symbol, may_repeat = _parse_line(line)
            if symbol in seen and not may_repeat:
                raise ValueError(_repeated(symbol, symbols.index(symbol)))
        except ValueError as problem:
            raise DataError(f"{place}, line {number}: {problem}") from None
        symbols.append(symbol)
        seen.add(symbol)
    return symbols


def _parse_line(data: bytes) -> tuple[str, bool]:
    try:
        line = data.decode().rstrip()
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8. Save the file as UTF-8.") from None
    if not line:
        raise ValueError("it is blank. Remove it.")
    symbol, _, count = line.removesuffix(OVERWRITE).rpartition(" ")
    if not symbol:
        raise ValueError(f"{line[:60]!r} is not a symbol, a space and a count. Write it as 'x 1'.")
    try:
        int(count)
    except ValueError:
        raise ValueError(f"the count {count[:60]!r} is no integer. Write 1 there.") from None
    return symbol, line.endswith(OVERWRITE)


def _repeated(symbol: str, first_id: int) -> str:
    first_line = first_id - len(SPECIAL_SYMBOLS) + 1
    where = f"is already on line {first_line}" if first_line > 0 else "is built in"
    return f"{symbol[:60]!r} {where}. Rename it, or end this line with '{OVERWRITE}'."
