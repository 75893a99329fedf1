"""Makes textprep/steps/quality/languages.tsv from a checkout of huggingface/fineweb-2.

Usage: python scripts/language_limits.py CHECKOUT > textprep/steps/quality/languages.tsv
It needs the packages `langcodes` and `pyyaml`.
"""

import csv
import sys
from collections import Counter
from pathlib import Path

import langcodes
import yaml

HEADER = """\
# Limits and stop words for each language, the largest first. Made by scripts/language_limits.py.
# The figures and words are those of FineWeb-2 (Penedo et al., Hugging Face), from configs/ in
# github.com/huggingface/fineweb-2, under the Apache License 2.0. They are rearranged: the limits
# have textprep's names, an empty one is off, and stop words without a letter are left out. The
# script lists the few that textprep has amended."""
SINGLE_LIMITS = {
    "gopher.min_word_length": "min_avg_word_length",
    "gopher.max_word_length": "max_avg_word_length",
    "gopher.min_alphabetic_words": "max_non_alpha_words_ratio",  # a least share, despite its name
    "gopher-repetition.max_lines": "dup_line_frac",
    "fineweb.min_punctuated_lines": "line_punct_thr",
    "fineweb.max_newlines": "new_line_ratio",
}
# Detectors name a macro-language or a group, where FineWeb-2 names its most written member.
MEMBERS = """
    ak:twi ar:arb ay:ayr az:azj bh:bho et:ekk gn:gug hmn:mww ik:esi iu:ike ku:kmr ku:ckb kv:kpv
    lv:lvs mg:plt mn:khk ms:zsm ne:npi no:nob om:gaz or:ory pes:fas prs:fas ps:pbt qu:quy sh:srp
    sq:als sw:swh syr:syc tl:fil uz:uzn yi:ydd za:zyb zh:cmn
"""
CODES_OF_GROUPS = [pair.split(":") for pair in MEMBERS.split()]
# Where FineWeb-2's figure would drop most good text, for a cause that is known.
AMENDED_LIMITS = {
    # Their full stops are commonly typed as : and |, which end no sentence elsewhere.
    "hye_Armn": {"fineweb.min_punctuated_lines": 0},
    "pan_Guru": {"fineweb.min_punctuated_lines": 0},
    # Its figure is for a splitter that leaves punctuation on the words. This one is Gopher's.
    "div_Thaa": {"gopher.min_alphabetic_words": 0.8},
}
# FineWeb-2's lists for these are the commonest words of Wikipedia's stubs about places, such as
# "village" and "climate". These function words are model-written.
MORE_STOP_WORDS = {
    "tat_Cyrl": "белән бу өчен да дә бер ул дип",
    "tel_Telu": "మరియు ఒక ఆ అని కూడా ఇది కోసం కానీ",
}


def other_codes(code: str) -> list[str]:
    """In two letters or three. A detector may use any of them."""
    codes = [group for group, member in CODES_OF_GROUPS if member == code]
    codes += [langcodes.Language.get(group, normalize=False).to_alpha3() for group in codes]
    short = langcodes.standardize_tag(code)
    codes += [short] if len(short) == 2 else []
    return sorted(set(codes) - {code})


def row_of(path: Path) -> dict[str, object]:
    config = yaml.safe_load(path.read_text())
    limits = {ours: config[theirs] for ours, theirs in SINGLE_LIMITS.items()}
    for kind, theirs in (("top", "top_n_grams"), ("repeated", "dup_n_grams")):
        limits |= {f"gopher-repetition.max_{kind}_{n}grams": limit for n, limit in config[theirs]}
    limits |= AMENDED_LIMITS.get(path.stem, {})
    stop_words = [word for word in config["stopwords"] if any(map(str.isalpha, word))]
    stop_words += MORE_STOP_WORDS.get(path.stem, "").split()
    return {
        "language": path.stem,
        "codes": " ".join(other_codes(path.stem[:3])),
        **{name: f"{limit:g}" if limit > 0 else "" for name, limit in limits.items()},
        "stop_words": " ".join(word for word in stop_words if " " not in word),
    }


def main(checkout: Path) -> None:
    documents = Counter[str]()
    with open(checkout / "fineweb2-language-distribution.csv") as file:
        for subset in csv.DictReader(file):
            if subset["documents"].isdigit():
                documents[subset["subset"]] += int(subset["documents"])
    paths = sorted(checkout.glob("configs/*.yml"), key=lambda path: (-documents[path.stem], path))
    rows = list(map(row_of, paths))
    print(HEADER)
    for cells in (rows[0].keys(), *(row.values() for row in rows)):
        print(*cells, sep="\t")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
