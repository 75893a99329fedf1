"""The well-known expressions that cut text into pieces, and where they can never join two."""

import re

GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
R50K = r"'(?:[sdmt]|ll|ve|re)| ?\p{L}++| ?\p{N}++| ?[^\s\p{L}\p{N}]++|\s++$|\s+(?!\S)|\s"
CL100K = (
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+| ?[^\s\p{L}\p{N}]++[\r\n]*+"
    r"|\s++$|\s*[\r\n]|\s+(?!\S)|\s"
)
_SUFFIX = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_LEAD, _SPACES = r"[^\r\n\p{L}\p{N}]?", r"\s*[\r\n]+|\s+(?!\S)|\s+"
O200K = (
    rf"{_LEAD}{_UPPER}*{_LOWER}+{_SUFFIX}?|{_LEAD}{_UPPER}+{_LOWER}*{_SUFFIX}?"
    rf"|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"
)
LLAMA3 = rf"{_SUFFIX}|{_LEAD}\p{{L}}+|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}"
QWEN2 = LLAMA3.replace("{1,3}", "")
TEKKEN = O200K.replace(f"{_SUFFIX}?", "").replace("{1,3}", "")

BY_NAME = {"gpt2": R50K, "cl100k": CL100K, "o200k": O200K}
GIGATOKEN_SCHEMES = {GPT2: "gpt2", R50K: "gpt2", CL100K: "gpt4", O200K: "o200k", QWEN2: "qwen2"}
CUTTABLE = {GPT2, R50K, CL100K, O200K, LLAMA3, QWEN2, TEKKEN}

# None of those expressions looks behind, and a space can only start a piece that has other
# characters. So a piece always ends between a visible ASCII character and a space...
BEFORE_SPACE = re.compile(rb"[!-~](?= )")
# ...and after a lone newline between a visible character (or U+3002) and a letter or ideograph.
BEFORE_SPACE_OR_LINE = re.compile(rb"[!-~](?= )|(?:[!-~]|\xe3\x80\x82)\n(?=[A-Za-z\xe5-\xe9])")
