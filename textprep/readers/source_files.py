"""What is known of a source file by its name, and the fields that a record of one has."""

import posixpath
import re
from typing import Any

# By the names that GitHub's Linguist and The Stack give them: suffixes, and whole names.
LANGUAGES = {
    "Ada": ".ada .adb .ads",
    "AsciiDoc": ".adoc .asciidoc",
    "Assembly": ".asm .nasm .s",
    "Awk": ".awk",
    "Batchfile": ".bat .cmd",
    "C": ".c .h",
    "C#": ".cs .csx",
    "C++": ".cc .cpp .cxx .c++ .hh .hpp .hxx .inl .ino .ipp .tcc",
    "CMake": ".cmake cmakelists.txt",
    "COBOL": ".cbl .cob",
    "CSS": ".css",
    "CSV": ".csv",
    "Clojure": ".clj .cljc .cljs",
    "CoffeeScript": ".coffee",
    "Common Lisp": ".lisp .lsp",
    "Crystal": ".cr",
    "Cuda": ".cu .cuh",
    "Cython": ".pxd .pyx",
    "D": ".d",
    "Dart": ".dart",
    "Diff": ".diff .patch",
    "Dockerfile": ".dockerfile dockerfile containerfile",
    "Elixir": ".ex .exs",
    "Elm": ".elm",
    "Emacs Lisp": ".el",
    "Erlang": ".erl .hrl",
    "F#": ".fs .fsi .fsx",
    "Fortran": ".f .f03 .f77 .f90 .f95 .for",
    "GLSL": ".frag .glsl .vert",
    "Go": ".go",
    "Go Module": "go.mod",
    "GraphQL": ".gql .graphql",
    "Graphviz (DOT)": ".dot .gv",
    "Groovy": ".gradle .groovy jenkinsfile",
    "HCL": ".hcl .tf",
    "HTML": ".htm .html .xhtml",
    "Haskell": ".hs",
    "INI": ".cfg .ini .properties",
    "JSON": ".geojson .json .json5 .jsonc .jsonl",
    "Java": ".java",
    "JavaScript": ".cjs .js .jsx .mjs",
    "Julia": ".jl",
    "Jupyter Notebook": ".ipynb",
    "Kotlin": ".kt .kts",
    "Lean": ".lean",
    "Less": ".less",
    "Lua": ".lua",
    "Makefile": ".mak .mk gnumakefile kbuild makefile",
    "Markdown": ".markdown .md .mdx",
    "Nim": ".nim",
    "Nix": ".nix",
    "OCaml": ".ml .mli",
    "Objective-C": ".m .mm",
    "PHP": ".php",
    "Pascal": ".pas",
    "Perl": ".pl .pm",
    "PowerShell": ".ps1 .psm1",
    "Protocol Buffer": ".proto",
    "Python": ".py .pyi .pyw",
    "R": ".r",
    "Racket": ".rkt",
    "Roff": ".1 .2 .3 .4 .5 .6 .7 .8 .man .roff",
    "Ruby": ".gemspec .rake .rb gemfile rakefile",
    "Rust": ".rs",
    "SCSS": ".sass .scss",
    "SMT": ".smt .smt2",
    "SQL": ".sql",
    "SVG": ".svg",
    "Scala": ".sbt .scala",
    "Scheme": ".scm",
    "Shell": ".bash .fish .ksh .sh .zsh",
    "Solidity": ".sol",
    "Starlark": ".bazel .bzl",
    "Svelte": ".svelte",
    "Swift": ".swift",
    "TOML": ".toml",
    "TSV": ".tsv",
    "Tcl": ".tcl",
    "TeX": ".bib .cls .sty .tex",
    "Text": ".text .txt authors changelog copying licence license notice readme",
    "TypeScript": ".cts .mts .ts .tsx",
    "VHDL": ".vhd .vhdl",
    "Verilog": ".sv .svh .v",
    "Vim Script": ".vim",
    "Visual Basic .NET": ".vb",
    "Vue": ".vue",
    "Web Ontology Language": ".owl",
    "WebAssembly": ".wast .wat",
    "XML": ".csproj .plist .xml .xsd .xsl",
    "YAML": ".yaml .yml",
    "Zig": ".zig",
    "reStructuredText": ".rst",
}
_BY_NAME = {name: language for language, names in LANGUAGES.items() for name in names.split()}
SPELLINGS = {language.lower(): language for language in LANGUAGES}
NOT_PROGRAMS = (None, "Text", "Markdown", "reStructuredText", "JSON", "CSV", "TSV", "YAML", "Roff")
# The paths of copies of other projects, after Linguist.
VENDORED = re.compile(
    r"(?i)(^|/)(node_modules|bower_components|jspm_packages|\.yarn|vendor(s|ed)?|_vendor"
    r"|(third|3rd)[-_]?party|extern(als?)?|site-packages|\.?venv|Godeps|Pods|Carthage)/"
    r"|^/?(deps|dist)/|[.-]min\.(js|css)$|(^|/)(jquery|bootstrap)([-.][\w.-]*)?\.(js|css)$"
    r"|(^|/)(gradlew|mvnw)(\.bat|\.cmd)?$|(^|/)(config\.(guess|sub)|aclocal\.m4|ltmain\.sh)$"
)
# What The Stack, StarCoderData and others call the fields.
TEXT_NAMES = ("content", "code")
OTHER_NAMES = {
    "repo": ("repo_name", "max_stars_repo_name", "repository_name", "repo_id"),
    "path": ("max_stars_repo_path", "file_path", "filepath"),
    "language": ("lang",),
}


def language_of(path: str) -> str | None:
    name = posixpath.basename(path).lower()
    return _BY_NAME.get(name) or _BY_NAME.get(posixpath.splitext(name)[1])


def is_program(path: str) -> bool:
    return language_of(path) not in NOT_PROGRAMS or posixpath.basename(path) == "package.json"


def with_usual_names(record: dict[str, Any], text_field: str) -> dict[str, Any]:
    """It changes the record. The text moves to its field, and the others are copied."""
    if text_field == "text" and "text" not in record:
        if name := next((name for name in TEXT_NAMES if name in record), None):
            record["text"] = record.pop(name)
    for field, others in OTHER_NAMES.items():
        if record.get(field) is None:
            record[field] = next(filter(None, map(record.get, others)), None)
    if record["language"] is None and isinstance(record["path"], str):
        record["language"] = language_of(record["path"])
    return record
