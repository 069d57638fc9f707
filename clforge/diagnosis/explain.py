"""Explains a log from the messages that it holds, or a rule from its definition."""

from functools import cache
from operator import itemgetter
from pathlib import Path

import msgspec
import tomli
from msgspec import Struct

from clforge.diagnosis.log import Log, parse_location
from clforge.errors import UsageError, format_suggestion
from clforge.llvm.rules import COMPILE_ERROR, COMPILE_WARNING
from clforge.model.finding import Finding, Rule
lazy from clforge.diagnosis import rules
lazy from clforge.engine.rule_registry import get_rules
lazy from clforge.formats import rules as of_binaries
lazy from clforge.llvm import rules as of_compilers

MAX_LOG_BYTES = 16 << 20


class Message(Struct, frozen=True, forbid_unknown_fields=True):
    """An entry of messages.toml, whose head describes the fields."""

    rule: str
    phrases: tuple[str, ...]
    cause: str
    fix: str
    next: str
    basis: str
    requires: tuple[str, ...] = ()
    unless: tuple[str, ...] = ()
    fallback: bool = False
    symptom: bool = False


_UNKNOWN_ERROR = Message(
    COMPILE_ERROR.id,
    (),
    "This is the compiler's first error; later errors are often its effects. clforge has no entry for it.",
    "Correct the source at that line. If clang accepts the source, the driver's compiler is older: ship a binary.",
    "clforge diagnose SOURCE --targets GPU",
    "observed",
)


class Explanation(Finding, frozen=True, kw_only=True):
    """A note on a message or a rule. `file` and `line` are those that the log names."""

    command: str | None = None  # what to run next
    quote: str | None = None  # the line of the log
    log_line: int | None = None
    basis: str | None = None  # how the cause is known


def explain(subject: str | bytes) -> tuple[Explanation, ...]:
    """Explain a rule id, or the text of a log. The result is empty if nothing in the log is known."""
    if isinstance(subject, str) and (
        rule := _get_explainable_rules().get(subject.strip().strip("[]").lower())
    ):
        message, command = f"{rule.summary} {rule.why}", _suggest_command(rule)
        return (Explanation(rule.id, "note", message, fix=rule.fix, command=command),)
    return explain_log(subject)


def suggest_rule(name: str) -> str:
    return format_suggestion(name, _get_explainable_rules())


def explain_log(log: str | bytes) -> tuple[Explanation, ...]:
    """Each known message once, in the log's order. Drivers print the cause first, and its effects after it."""
    if len(log) > MAX_LOG_BYTES:
        raise UsageError(
            f"The log is over the limit of {MAX_LOG_BYTES >> 20} MiB. Give the part with the error."
        )
    text = Log(log)
    matches = [
        (offset, message)
        for message in load_messages()
        if (offset := text.find_first(message.phrases)) is not None
        and (not message.requires or text.find_first(message.requires) is not None)
        and text.find_first(message.unless) is None
    ]
    causes = sorted((match for match in matches if not match[1].fallback), key=itemgetter(0))
    fatal_offsets = [offset for offset, message in causes if message.rule != COMPILE_WARNING.id]
    has_failed_build = any(message.rule == COMPILE_ERROR.id for _, message in matches)
    error_offset = text.find_compiler_error(include_unlocated=has_failed_build)
    if error_offset is not None and all(
        text.get_line_number(error_offset) < text.get_line_number(offset) for offset in fatal_offsets[:1]
    ):
        causes.append((error_offset, _UNKNOWN_ERROR))
        fatal_offsets.insert(0, error_offset)
    if fatal_offsets:
        matches = [match for match in causes if not (match[1].symptom and match[0] > fatal_offsets[0])]
    return tuple(_make_explanation(text, *match) for match in sorted(matches, key=itemgetter(0)))


@cache
def load_messages() -> list[Message]:
    table = tomli.loads(Path(__file__).with_name("messages.toml").read_text("utf-8"))
    return msgspec.convert(table["message"], list[Message])


def _suggest_command(rule: Rule) -> str:
    """The command that shows whether a rule applies, and where."""
    modules = {"clforge inspect BINARY": of_binaries, "clforge diagnose SOURCE": of_compilers}
    commands = (command for command, module in modules.items() if rule in vars(module).values())
    return next(commands, "clforge build SOURCE")


def _make_explanation(log: Log, offset: int, message: Message) -> Explanation:
    quote = log.get_line(offset)
    return Explanation(
        message.rule,
        "note",
        message.cause,
        *parse_location(quote),
        fix=message.fix,
        command=message.next,
        quote=quote,
        log_line=log.get_line_number(offset),
        basis=message.basis,
    )


@cache
def _get_explainable_rules() -> dict[str, Rule]:
    return get_rules() | {rule.id: rule for rule in vars(rules).values() if isinstance(rule, Rule)}
