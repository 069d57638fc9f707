"""Removes the declarations of system headers that a preprocessed C++ source cannot reach.

Parsing HIP's headers is most of a small compile. Reachability is by name, so all overloads and specializations
of a name stay together, and a declaration whose names are not recognized stays too.
"""

import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence, Set
from functools import lru_cache
from itertools import accumulate
from typing import Literal, NamedTuple

_MAX_NESTING = 16
_CACHE_SIZE = 1 << 15  # the headers of most targets have the same declarations
_ATOM = r"""\n#.*|"(?:\\.|[^"\\\n])*+"|(?<![\w.])[LuU]?'(?:\\.|[^'\\\n])*+'|['\n]"""


def _create_group_pattern(depth: int) -> str:
    nested = f"|{_create_group_pattern(depth - 1)}" if depth else ""
    return rf"""[({{](?:[^(){{}}"'\n]++|{_ATOM}{nested})*+[)}}]"""


_GROUP = _create_group_pattern(_MAX_NESTING)
_HEAD = re.compile(rf"""(?:[^(){{}};"'\n]++|{_ATOM}|\{{\}}(?=\s*>)|(?=\(){_GROUP})*+""")
_BRACKETS = re.compile(_GROUP)
_SEPARATOR = re.compile(r"(?:\n#.*|\s)*+")
_MARKER = re.compile(r'\n# (\d+) (".*")((?: \d)*)$', re.MULTILINE)
_SCOPE = re.compile(
    r'(?:inline\s+namespace|namespace\s*(?!__attr)(\w*))\b|namespace\b|extern\s*"C(?:\+\+)?"\s*$'
)
_ANNOTATION = re.compile(
    r"\b(?:__attribute(?:__)?|__asm(?:__)?|alignas|decltype|__typeof(?:__)?|noexcept|throw)\s*\(\)|\[\[.*?\]\]|\n#.*"
)
_TEMPLATE_ARGUMENTS = re.compile(r"<[^<>]*>")
_NAME = re.compile(r"[A-Za-z_]\w*")
_USE = re.compile(r"(?:(?<!\.)\.|->)\w+\b(?!::)|\n#\s\d.*|([A-Za-z_]\w*)")  # a member's name is none
_LITERAL_SUFFIX = re.compile(r'(?:\b\d[\d.]*+|(?<!")"(?!"))([A-Za-z_]\w*)')
_PARAMETER_TYPE = re.compile(r"\b(\w+)(?=\s*[<&*]|\s+\w)|(?<=[(,])\s*(\w+)")
_CLASS = re.compile(
    r"\s*(?:(?:template|typedef|extern|static|const)\s+)*(?:struct|class|union|enum)\b[^(]*?(?:[:{]|$)"
)
_OPERATOR = re.compile(r"\boperator\s*(\(\s*\)|[^\w\s(]+)")
_FUNCTION_POINTER = re.compile(r"\(\s*[\w:]*[*&]\s*(\w+)\s*\)\s*(?=[(\[])")
_FUNCTION_NAME = re.compile(r"(?:\b(\w++)\s*::\s*~?)?\b(operator\b[^(]*|\w++)\s*\(")
_DEVICE_ATTRIBUTE = re.compile(r"\(\((device|constant|shared|managed)\)\)")
# Without one of these, a device function or variable is emitted even if nothing uses it.
_DISCARDABLE = re.compile(r"\b(inline|__inline(__)?|static|constexpr|template|typedef|using)\b")
_ALWAYS_EMITTED = re.compile(r"\b(__)?(used|global|constructor|destructor|alias)(__)?\b")
# The compiler looks these up without a mention in the source.
_IMPLICIT_NAMES = {
    *("begin", "end", "get", "tuple_size", "tuple_element", "initializer_list", "type_info", "align_val_t"),
    *("strong_ordering", "weak_ordering", "partial_ordering"),
    *("dim3", "hipLaunchKernel", "hipConfigureCall", "hipSetupArgument", "__hipPushCallConfiguration"),
}

type _Kind = Literal["class", "alias", "operator", "other"]


class _Declaration(NamedTuple):
    names: frozenset[str] | None = None  # it is needed only if one of them is used; None if it always is
    kind: _Kind = "other"
    parameter_types: frozenset[str] = frozenset()  # and possibly other words of the parameters


def prune_declarations(preprocessed: str) -> str:
    """The result has only line markers without flags, so that sources with equal reachable code are equal."""
    text = f"\n{preprocessed}"
    markers = list(_MARKER.finditer(text))
    marker_offsets = [marker.start() for marker in markers]
    user_marker_counts = list(accumulate(("3" not in marker[3] for marker in markers), initial=0))
    spans = list(_split_declarations(text))
    codes = [text[start:end] for start, end in spans]
    declarations = []
    for (start, end), code in zip(spans, codes, strict=True):
        first, last = bisect(marker_offsets, start) - 1, bisect(marker_offsets, end - 1)
        is_system = first >= 0 and user_marker_counts[first] == user_marker_counts[last]
        declarations.append(_parse_declaration(code) if is_system else _Declaration())
    kept = _find_reachable(codes, list(_iter_requirements(codes, declarations)))

    output, previous_marker, previous_offset, line = [], None, 0, 0
    for start, end in map(spans.__getitem__, sorted(kept)):
        if (index := bisect(marker_offsets, start) - 1) >= 0:
            if (marker := markers[index]) is not previous_marker:
                previous_marker, previous_offset, line = marker, marker.end(), int(marker[1]) - 1
            line, previous_offset = line + text.count("\n", previous_offset, start), start
            output.append(f"{_format_marker(marker, line)}\n")
        output.append(_MARKER.sub(lambda marker: _format_marker(marker, int(marker[1])), text[start:end]))
    return "".join(output) + "\n"


def _iter_requirements(
    codes: Sequence[str], declarations: Sequence[_Declaration]
) -> Iterator[list[Set[str]]]:
    """For each declaration, sets of names. It is needed once a name of every set is used."""
    classes, types = (
        {name for item in declarations if item.kind in kinds for name in item.names or ()}
        for kinds in (("class",), ("class", "alias"))
    )
    signatures = defaultdict(set)
    for names, _, parameter_types in declarations:
        signatures[names].add(parameter_types & classes)
    namespaces: list[str | None] = []
    for code, (names, kind, parameter_types) in zip(codes, declarations, strict=True):
        if code.endswith("{"):
            namespaces.append(scope[1] if (scope := _SCOPE.match(code)) else None)
        elif code == "}":
            del namespaces[-1:]
        requirements: list[Set[str]] = [] if names is None else [names]
        if kind == "operator":  # one operand has a class type
            requirements = [operands] if (operands := parameter_types & types) else []
        if kind == "operator" or len(signatures[names]) > 1:  # an overload for a class that nothing uses
            requirements += ({name} for name in parameter_types & classes)
        if names is not None:
            requirements += ({name} for name in namespaces[:1] if name and name != "std")
        yield requirements


def _find_reachable(codes: Sequence[str], requirements: Sequence[list[Set[str]]]) -> list[int]:
    unmet = [set(range(len(sets))) for sets in requirements]
    waiting = defaultdict(list)
    for index, sets in enumerate(requirements):
        for position, names in enumerate(sets):
            for name in names:
                waiting[name].append((index, position))
    reachable = [index for index, sets in enumerate(requirements) if not sets]

    def mark_used(names: Iterable[str]) -> None:
        for index, position in (entry for name in names for entry in waiting.pop(name, ())):
            if position in unmet[index]:
                unmet[index].remove(position)
                if not unmet[index]:
                    reachable.append(index)

    mark_used(_IMPLICIT_NAMES)
    for index in reachable:
        if not codes[index].endswith("{"):  # opening a namespace is no use of it
            mark_used(_list_uses(codes[index]))
    return reachable


@lru_cache(maxsize=_CACHE_SIZE)
def _list_uses(code: str) -> set[str]:
    return {*_USE.findall(code), *(f'""{suffix}' for suffix in _LITERAL_SUFFIX.findall(code))}


def _format_marker(marker: re.Match[str], line: int) -> str:
    return f"\n# {line} {marker[2]}{' 3' * ('3' in marker[3])}"


def _split_declarations(text: str) -> Iterator[tuple[int, int]]:
    """The span of each declaration, directive, and start or end of a namespace. The rest is one span on an error."""
    offset = 0
    while separator := _SEPARATOR.match(text, offset):
        for directive in re.compile(r"\n(#[a-z].*)").finditer(text, offset, separator.end()):
            yield directive.span(1)
        if (start := separator.end()) == len(text):
            return
        offset = _find_declaration_end(text, start)
        yield start, offset


def _find_declaration_end(text: str, start: int) -> int:
    offset = start
    while head := _HEAD.match(text, offset):
        stop = text[head.end() : head.end() + 1]
        if stop == ";" or (stop == "}" and head.end() == start):
            return head.end() + 1
        if stop == "{" and offset == start and _SCOPE.match(head[0]):
            return head.end() + 1
        if stop != "{" or not (body := _BRACKETS.match(text, head.end())):
            break
        offset = body.end()
        if _is_function_head(text[start : head.end()]) and not re.compile(r"\s*[,{;]").match(text, offset):
            return offset
    return len(text)


def _is_function_head(head: str) -> bool:
    outline = _create_outline(head)
    return "(" in outline.partition("=")[0] and not _CLASS.match(outline)


@lru_cache(maxsize=_CACHE_SIZE)
def _create_outline(code: str) -> str:
    """`code` without attributes and template arguments, and with empty brackets."""
    code = _FUNCTION_POINTER.sub(r" \1", _OPERATOR.sub("operator", code) if "operator" in code else code)
    code = _ANNOTATION.sub(" ", _BRACKETS.sub(lambda group: group[0][0] + group[0][-1], code))
    count = code.count("<")
    while count:
        code, count = _TEMPLATE_ARGUMENTS.subn("", code)
    return code


@lru_cache(maxsize=_CACHE_SIZE)
def _parse_declaration(code: str) -> _Declaration:
    if code[0] in "#}" or code[-1] not in ";}":
        return _Declaration()
    head = match[0] if (match := _HEAD.match(code)) else code
    if head.startswith("static_assert"):
        return _Declaration(frozenset())
    if _ALWAYS_EMITTED.search(head) or re.match(r"(using\s+)?namespace\b", head):
        return _Declaration()
    if _is_function_head(head):
        return _parse_function(head, is_definition=len(head) + 1 < len(code))
    outline = _create_outline(code)
    is_class = bool(_CLASS.match(outline))
    is_alias = bool(re.search(r"\b(typedef|using)\b", outline))
    is_variable = not is_class or bool(re.search(r"\}\s*[^;\s]", outline))
    is_emitted = is_variable and _DEVICE_ATTRIBUTE.search(code)
    if is_emitted and not (_DISCARDABLE.search(outline) or re.match(r"\s*extern\b[^=]*$", outline)):
        return _Declaration()
    outline = re.sub(r"(?<!:):(?!:)[^{]*|=[^,;]*|\bfinal\b", "", outline)  # base classes and initializers
    names = re.findall(r"\b(\w++)\s*[;,\[{]", outline)
    if is_enum := re.search(r"\benum\b", outline):
        names += _NAME.findall(code, len(head))
    kind: _Kind = "alias" if is_alias or is_enum else "class" if is_class else "other"
    # A specialization applies only to the classes in its arguments.
    arguments = (
        re.search(rf"\b(?:struct|class)\s+{names[0]}\s*<((?:[^:]|::)*)", head) if is_class and names else None
    )
    types = frozenset(_NAME.findall(arguments[1])) - {*names} if arguments else frozenset()
    return _Declaration(frozenset(names) - {"struct", "enum", "union"} or None, kind, types)


def _parse_function(head: str, *, is_definition: bool) -> _Declaration:
    outline = _create_outline(head)
    # An explicit specialization is an ordinary function.
    specifiers = outline.removeprefix("template") if re.match(r"template\s*<\s*>", head) else outline
    name = _FUNCTION_NAME.search(outline)
    is_device = bool(_DEVICE_ATTRIBUTE.search(head))
    if not name or (is_device and is_definition and not _DISCARDABLE.search(specifiers)):
        return _Declaration()
    if name[1]:  # a member is reachable only through its class
        return _Declaration(frozenset([name[1]]))
    is_operator = bool(re.match(r"operator\b", name[2]))
    if suffix := re.search(r'\boperator\s*""\s*(\w+)', head):
        return _Declaration(frozenset([f'""{suffix[1]}']))
    start = re.search(r"\boperator\b[^(]*" if is_operator else rf"\b{name[2]}\s*(?=\()", head)
    parameters = start and _BRACKETS.match(head, start.end())
    types = frozenset(map("".join, _PARAMETER_TYPE.findall(parameters[0]))) if parameters else frozenset()
    if is_operator and not is_device:  # a generic one of the C++ library names its classes in the return type
        types |= {name for name in _NAME.findall(head) if name.startswith("__rvalue_stream")}
    return _Declaration(frozenset([name[2]]), "operator" if is_operator else "other", types)
