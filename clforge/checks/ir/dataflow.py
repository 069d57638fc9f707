"""Follows values through registers and scalar variables, regardless of control flow."""

from collections.abc import Callable, Iterator

from clforge.checks.ir.code import Instruction
from clforge.checks.ir.module import IrFunction, IrModule

_MAX_EXPRESSION_DEPTH = 6
_COPIES = ("phi", "select", "bitcast", "extractvalue", "freeze")

type Expression = str | tuple[Expression, ...]


def iter_uses(
    module: IrModule,
    function: IrFunction,
    register: str,
    is_transparent: Callable[[Instruction], bool],
    is_excluded: Callable[[IrFunction, Instruction], bool] = lambda *_: False,
) -> Iterator[tuple[IrFunction, Instruction, str]]:
    """The instructions that consume a value, each with its operand. Variables, calls and results only copy it."""
    queue = [(function, register)]
    seen = set(queue)
    for function, register in queue:
        code = function.code
        for user in code.users.get(register, ()):
            if is_excluded(function, user):
                continue
            copies = []
            if register in code.variables:
                copies = [(function, user.result)] * (user.opcode == "load")
            elif user.opcode == "store" and user.operands[1] in code.variables:
                copies = [(function, user.operands[1])]
            elif user.opcode == "call" and (callee := module.functions.get(user.detail)):
                pairs = zip(callee.parameters, user.operands, strict=False)
                copies = [(callee, parameter) for parameter, operand in pairs if operand == register]
            elif user.opcode == "ret":
                calls = (
                    (caller, call)
                    for caller in module.callers.get(function.symbol, ())
                    for call in caller.code
                )
                copies = [(caller, call.result) for caller, call in calls if call.detail == function.symbol]
            elif user.opcode in _COPIES or is_transparent(user):
                copies = [(function, user.result)]
            else:
                yield function, user, register
            queue += (copy for copy in copies if copy not in seen)
            seen.update(copies)


def iter_sources(
    function: IrFunction, operand: str, is_transparent: Callable[[Instruction], bool]
) -> Iterator[Instruction | str]:
    """The instructions that a value is computed from, up to the first that are not transparent, and the inputs."""
    code, queue = function.code, [operand]
    for name in queue:
        source = code.find_source(name)
        definition = code.definitions.get(source)
        yield definition or source
        if definition and is_transparent(definition):
            operands = list(definition.operands)
            if definition.opcode == "phi":  # of `&&` or `||`, whose left side is a branch
                operands += (test for label in definition.labels for test in code.get_branch(label).operands)
            queue += (other for other in dict.fromkeys(operands) if other not in queue)


def get_expression(function: IrFunction, operand: str, depth: int = _MAX_EXPRESSION_DEPTH) -> Expression:
    """A form that is equal for two operands that the source spells the same way."""
    source = function.code.find_source(operand)
    definition = function.code.definitions.get(source)
    if not definition or not depth or definition.opcode in ("alloca", "phi"):
        return source
    operands = (get_expression(function, name, depth - 1) for name in definition.operands)
    return definition.opcode, definition.detail, *operands
