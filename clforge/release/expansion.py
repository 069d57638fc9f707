"""What the macros of an `#include MACRO` line can expand to, whichever branches a compiler takes."""

import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import count
from typing import NamedTuple

_MAX_STEPS = 100_000
_TOKEN = re.compile(r""""[^"]*"|'(?:\\.|[^'\\])*'|##|\.?\d(?:[eEpP][+-]|[\w.])*|\w+|.""")
_DEFINITION = re.compile(r"\w+(?:\(([^)]*)\))?(.*)")

# For each macro, what follows its `#define`, or None while it is not defined.
MacroState = dict[str, str | None]


class ExpansionLimitError(Exception):
    """The expansion takes too many steps."""


class _UndecidedMacroError(Exception):
    """Its argument is a macro whose definition has not been chosen yet."""


class _Token(NamedTuple):
    text: str
    hidden: frozenset[str] = frozenset()  # the macros that it came from, which do not expand again


def iter_expansions(
    text: str, definitions: Mapping[str, Sequence[str | None]]
) -> Iterator[tuple[MacroState, str]]:
    """Each choice of the definitions that matter, with the text that it gives."""
    states: list[MacroState] = [{}]
    steps = count()
    while states:
        state = states.pop()
        try:
            tokens = _Expander(definitions, state, steps).expand(_tokenize(text))
        except _UndecidedMacroError as error:
            name = error.args[0]
            states += (state | {name: definition} for definition in definitions[name])
        except RecursionError as error:
            raise ExpansionLimitError from error
        else:
            yield state, _join_tokens(tokens)


class _Expander:
    def __init__(
        self, definitions: Mapping[str, Sequence[str | None]], state: MacroState, steps: Iterator[int]
    ) -> None:
        self._definitions, self._state, self._steps = definitions, state, steps

    def expand(self, tokens: Sequence[_Token]) -> list[_Token]:
        output, remaining = [], deque(tokens)
        while remaining:
            if next(self._steps) > _MAX_STEPS:
                raise ExpansionLimitError
            token = remaining.popleft()
            replacement = self._replace_macro(token, remaining)
            if replacement is None:
                output.append(token)
            else:
                hidden = token.hidden | {token.text}
                remaining.extendleft(
                    _Token(item.text, item.hidden | hidden) for item in reversed(replacement)
                )
        return output

    def _replace_macro(self, token: _Token, remaining: deque[_Token]) -> list[_Token] | None:
        name = token.text
        if name in token.hidden or name not in self._definitions:
            return None
        if name not in self._state:
            raise _UndecidedMacroError(name)
        if (definition := self._state[name]) is None:
            return None
        parameters, body = _parse_definition(definition)
        arguments = {} if parameters is None else _take_arguments(remaining, parameters)
        return None if arguments is None else self._substitute_arguments(body, arguments)

    def _substitute_arguments(
        self, body: Sequence[str], arguments: Mapping[str, list[_Token]]
    ) -> list[_Token]:
        result: list[_Token] = []
        for previous, text, following in zip(("", *body), body, (*body[1:], ""), strict=False):
            piece = arguments.get(text, [_Token(text)])
            if text == "##" or (text == "#" and following in arguments):
                continue
            if previous == "#" and text in arguments:
                piece = [_Token(f'"{_join_tokens(piece)}"')]
            elif previous == "##" and result and piece:
                piece = [_Token(result.pop().text + piece[0].text), *piece[1:]]
            elif following == "##":
                piece = piece or [_Token("")]
            elif text in arguments:
                piece = self.expand(piece)
            result += piece
        return result


@cache
def _parse_definition(definition: str) -> tuple[tuple[str, ...] | None, tuple[str, ...]]:
    parameters, body = _DEFINITION.findall(definition)[0]
    names = tuple(name.strip().replace("...", "__VA_ARGS__") for name in parameters.split(","))
    texts = _TOKEN.findall(re.sub(r" ?(##) ?|(#) ", r"\1\2", body.strip()))
    return (names if re.match(r"\w+\(", definition) else None), tuple(texts)


def _take_arguments(remaining: deque[_Token], parameters: Sequence[str]) -> dict[str, list[_Token]] | None:
    """Removes them from the tokens. None if no call follows."""
    arguments: list[list[_Token]] = [[]]
    depth = 0
    for token_count, token in enumerate(remaining, 1):
        if not depth:
            if token.text not in ("(", " "):
                break
            depth = int(token.text == "(")
            continue
        depth += {"(": 1, ")": -1}.get(token.text, 0)
        if not depth:
            for _ in range(token_count):
                remaining.popleft()
            return {name: [] for name in parameters} | dict(
                zip(parameters, map(_trim_spaces, arguments), strict=False)
            )
        if token.text == "," and depth == 1 and len(arguments) < len(parameters):
            arguments.append([])
        else:
            arguments[-1].append(token)
    return None


def _trim_spaces(tokens: list[_Token]) -> list[_Token]:
    indexes = [index for index, token in enumerate(tokens) if token.text != " "]
    return tokens[indexes[0] : indexes[-1] + 1] if indexes else []


def _tokenize(text: str) -> list[_Token]:
    return [_Token(text) for text in _TOKEN.findall(text)]


def _join_tokens(tokens: Sequence[_Token]) -> str:
    return "".join(token.text for token in tokens).strip()
