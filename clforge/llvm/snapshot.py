"""A source as one self-contained file: preprocessed, and without the function bodies that nothing uses.

The pruning is heuristic, so a snapshot is compiled only after it was verified to give the original's IR.
"""

import os
import posixpath
import re
from collections.abc import Iterator

# The macros are gone from a snapshot, and its declarations are those of clang's base header.
FLAGS = (
    "-cl-no-stdinc",
    "-Xclang",
    "-fdeclare-opencl-builtins",
    "-Wno-undefined-internal",
    "-Wno-undefined-inline",
)

_FEATURE_PREFIXES = ("cl_", "__opencl_")
_MACRO = re.compile(r"\n#(?:define|undef) (\w+)(.*)")
_MARKER = re.compile(r"\n# \d+ .*")
_BRACE = re.compile(r"""[{}]|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'""")
_TARGET_SPECIFIC = re.compile(
    r'(?:asm|asm__|asm\s+volatile|target|target__)\s*\(\s*"|__asm|__builtin_(?:amdgcn|r600)'
)


def strip_macros(preprocessed: str) -> str:
    """Of `clang -E -dD`, keep only the macros that pragmas name, or that switch built-in functions on."""
    definitions: dict[str, str] = {}
    for name, body in _MACRO.findall(preprocessed):
        definitions[name] = definitions.get(name, "") + body
    kept = {name for name in definitions if name.startswith(_FEATURE_PREFIXES)}
    texts = re.findall(r"\n#pragma (.*)", preprocessed)
    tokens: set[str] = set()
    has_pasting = False
    while texts:
        tokens.update(re.findall(r"\w+", " ".join(texts)))
        has_pasting = has_pasting or any("##" in text for text in texts)
        prefixes = tuple(tokens) if has_pasting else ()  # of the names that pasting can make
        named = {name for name in definitions if name in tokens or name.startswith(prefixes)} - kept
        kept |= named
        texts = [definitions[name] for name in named]
    return _MACRO.sub(lambda macro: macro[0] if macro[1] in kept else "\n", preprocessed)


def has_pasting_in_pragma(snapshot: str) -> bool:
    """The preprocessor leaves a pragma unexpanded, so only the parser sees the resulting names."""
    return any("##" in body for _, body in _MACRO.findall(snapshot))


def has_redefined_pragma_macro(snapshot: str) -> bool:
    """Whether a pragma names a macro that changes. `pop_macro` could change it back, and leaves no trace."""
    names = [name for name, _ in _MACRO.findall(snapshot) if not name.startswith(_FEATURE_PREFIXES)]
    return len(set(names)) < len(names)


def remove_line_numbers(snapshot: str) -> str:
    """The code on one line, without line markers."""
    return " ".join(filter(None, _MARKER.sub("", snapshot).split("\n")))


def iter_located_lines(snapshot: str) -> Iterator[tuple[str, int, str]]:
    """Each line that is not blank, after the file and the number that a diagnostic would give it."""
    file, number = "", 0
    for line in snapshot.split("\n"):
        if marker := re.match(r'# (\d+) "(.*)"', line):
            name = _unescape_name(marker[2]).decode(errors="replace")
            file, number = posixpath.normpath(name.replace("\\", "/")), int(marker[1])
            continue
        if line.strip():
            yield file, number, line
        number += 1


def list_backslash_files(snapshot: str) -> list[str]:
    """The included files that have a backslash in their path."""
    names = re.findall(r'\n# 1 "(.*\\\\.*)" 1', snapshot) if "\\\\" in snapshot else []
    return [os.fsdecode(_unescape_name(name)) for name in dict.fromkeys(names)]


def list_system_headers(snapshot: str) -> set[str]:
    """The files in which warnings are off: those from -isystem, or with `#pragma system_header`."""
    return {
        posixpath.basename(os.fsdecode(_unescape_name(name)).replace("\\", "/"))
        for name in set(re.findall(r'\n# \d+ "(.*)"(?: [12])? 3', snapshot))
    }


def remove_headers(snapshot: str, directories: tuple[str, ...]) -> str:
    """The text that comes from files outside `directories`, with its line markers."""
    prefixes = (*(f"{directory}/" for directory in directories), "<")
    sections = re.split(r'(?=\n# \d+ ")', snapshot)
    return "".join(section for section in sections if not section.partition('"')[2].startswith(prefixes))


def is_target_specific(snapshot: str) -> bool:
    """Whether the code uses what only some processors have, or may have: built-ins or assembly."""
    tokens = ("asm", "target", "__builtin_amdgcn", "__builtin_r600")
    return any(token in snapshot for token in tokens) and bool(_TARGET_SPECIFIC.search(snapshot))


def prune_functions(snapshot: str, ir: str) -> str:
    """Turn the functions that `ir` lacks into prototypes. Every other line keeps its number."""
    symbols = re.findall(r"\ndefine [^@]*@(?:_ZL?(\d+))?(\w+)", ir)
    used = {name[: int(length)] if length else name for length, name in symbols}
    pieces: list[str] = []
    depth = copied = declaration = body = 0
    for brace in _BRACE.finditer(snapshot):
        if brace[0] == "{":
            body = body if depth else brace.start()
            depth += 1
        elif brace[0] == "}":
            depth -= 1
            if depth == 0:
                if _is_unused_function(snapshot[declaration:body].rpartition(";")[2], used):
                    pieces += (snapshot[copied:body], ";", _get_line_padding(snapshot[body : brace.end()]))
                    copied = brace.end()
                declaration = brace.end()
    return "".join([*pieces, snapshot[copied:]])


def _unescape_name(name: str) -> bytes:
    return name.encode("latin-1").decode("unicode_escape").encode("latin-1")


def _is_unused_function(signature: str, used: set[str]) -> bool:
    is_function = (
        signature.rstrip().endswith(")")
        and "=" not in signature
        and ("static" in signature or "inline" in signature)
    )
    return is_function and used.isdisjoint(re.findall(r"(\w+)\s*\(", signature))


def _get_line_padding(text: str) -> str:
    """Blank text after which the line number is what it was after `text`."""
    *_, last = None, *_MARKER.finditer(text)
    return last[0] + "\n" * text.count("\n", last.end()) if last else "\n" * text.count("\n")
