"""Random kernels, analyzed by the bounds rule and by a model that enumerates every path."""

import random

from tests.integration.test_check_rules import analyze_file

LENGTH = 4
NAMES = "xyz"


class ProgramGenerator:
    """Writes statements as OpenCL C, and returns each as a function from a set of states to the next set."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines = []
        self.overruns = set()
        self.has_input = False

    def generate_expression(self, names):
        left, right = self.random.choice(names), self.random.choice(names)
        number = self.random.randrange(4)
        forms = [
            f"{left} + {number}",
            f"{left} - {number}",
            f"{left} - {right}",
            f"{left} >> 1",
            f"{left} ^ {number}",
        ]
        return self.random.choice([*forms, f"{left} * {number} & 7", left])

    def generate_condition(self, names):
        if self.has_input and self.random.random() < 0.5:
            return "*io++", lambda state: (False, True)
        text = f"({self.generate_expression(names)}) {self.random.choice(['<', '>=', '=='])} {self.random.randrange(6)}"
        return text, lambda state: (eval(text, dict(state)),)

    def generate_block(self, names, depth, breaks):
        steps = [self.generate_statement(names, depth, breaks) for _ in range(self.random.randint(1, 3))]

        def run(states):
            for step in steps:
                states = step(states)
            return states

        return run

    def generate_statement(self, names, depth, breaks):
        kind = self.random.choice(
            ["assign", "access", "access", "access", "exit", *["if", "loop"] * (depth < 3)]
        )
        if kind == "loop":
            return self.generate_loop(names, depth)
        if kind == "assign":
            name, value = self.random.choice(NAMES), self.generate_expression(names)
            self.lines.append(f"{name} = ({value}) & 15;")
            return lambda states: {
                assign_variable(state, name, eval(value, dict(state)) & 15) for state in states
            }
        if kind == "access":
            return self.generate_access(self.generate_expression(names))
        text, outcomes = self.generate_condition(names)
        self.lines.append(f"if ({text}) {{")
        if kind == "if":
            body = self.generate_block(names, depth + 1, breaks)
        else:
            self.lines.append("return;" if breaks is None else "break;")

            def body(states):
                (set() if breaks is None else breaks).update(states)
                return set()

        self.lines.append("}")
        return lambda states: (
            body({item for item in states if True in outcomes(item)})
            | {item for item in states if False in outcomes(item)}
        )

    def generate_access(self, index):
        self.lines.append(self.random.choice([f"a[{index}] = 0;", f"*(a + ({index})) = 0;"]))
        line = len(self.lines)

        def run(states):
            if any(not 0 <= eval(index, dict(state)) < LENGTH for state in states):
                self.overruns.add(line)
            return states

        return run

    def generate_loop(self, names, depth):
        counter, count, breaks = f"i{depth}", self.random.randint(1, 7), set()
        self.lines.append(f"for (int {counter} = 0; {counter} < {count}; {counter}++) {{")
        body = self.generate_block([*names, counter, counter], depth + 1, breaks)
        self.lines.append("}")

        def run(states):
            breaks.clear()
            for value in range(count):
                states = body({assign_variable(state, counter, value) for state in states})
            return {assign_variable(state, counter, 0) for state in states | breaks}

        return run

    def generate_kernel(self, has_input):
        self.has_input = has_input
        self.lines.append(
            f"kernel void k{len(self.lines)}(global int *io) {{ int a[{LENGTH}], x = 0, y = 1, z = 2;"
        )
        self.generate_block(list(NAMES), 0, None)({frozenset(zip(NAMES, range(3), strict=True))})
        self.lines.append("}")


def assign_variable(state, name, value):
    return frozenset((dict(state) | {name: value}).items())


def compare_with_model(toolchain, directory, has_input, seed=1):
    program = ProgramGenerator(seed)
    for _ in range(300):
        program.generate_kernel(has_input)
    (directory / "k.cl").write_text("\n".join(program.lines))
    findings = [
        item.finding for item in analyze_file(toolchain, directory / "k.cl", run_slow_rules=True).findings
    ]
    assert len(program.overruns) > 30
    return program.overruns, {item.line for item in findings if item.severity == "error"}


def test_out_of_bounds_errors_equal_model_without_input(clang19, tmp_path):
    overruns, errors = compare_with_model(clang19, tmp_path, has_input=False)
    assert errors == overruns


def test_out_of_bounds_errors_are_feasible_with_input(clang19, tmp_path):
    overruns, errors = compare_with_model(clang19, tmp_path, has_input=True)
    assert errors <= overruns
    assert len(errors) > len(overruns) / 3
