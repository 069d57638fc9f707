"""Rewrites a copy of clforge for Python 3.14, which lacks lazy imports and frozendict."""

import ast

_SITE_CUSTOMIZE = """import builtins

class frozendict(dict):
    __hash__ = lambda self: hash(frozenset(self.items()))
    __or__ = lambda self, other: frozendict({**self, **other})
    __class_getitem__ = classmethod(lambda cls, parameters: dict[parameters])

class LazyImports:
    def __getattr__(self, name):
        if name not in self.statements:
            raise AttributeError(name)
        exec(self.statements[name], vars(self))
        return vars(self)[name]

builtins.frozendict, builtins.LazyImports = frozendict, LazyImports
"""
_PREAMBLE = "_lazy = LazyImports(); _lazy.statements = {}; __getattr__ = _lazy.__getattr__"


def backport_package(directory):
    (directory / "sitecustomize.py").write_text(_SITE_CUSTOMIZE)
    for path in (directory / "clforge").rglob("*.py"):
        if "lazy " in (source := path.read_text()):
            path.write_text(_defer_imports(source))


def _defer_imports(source):
    """Each use of a lazily imported name becomes an attribute of an object that imports it on demand."""
    tree, lazy_names = ast.parse(source), set()

    class ImportRemover(ast.NodeTransformer):
        def visit_Import(self, node):
            if not node.is_lazy:
                return node
            node.is_lazy = 0
            bound = {
                (alias.asname or alias.name).partition(".")[0]: ast.unparse(node) for alias in node.names
            }
            lazy_names.update(bound)
            return ast.parse(f"_lazy.statements.update({bound!r})").body[0]

        visit_ImportFrom = visit_Import

    class NameRewriter(ast.NodeTransformer):
        local_names = frozenset()

        def visit_FunctionDef(self, node):
            outer_names = self.local_names
            for child in ast.walk(node):
                if isinstance(child, ast.arg):
                    self.local_names |= {child.arg}
                elif isinstance(child, ast.Name) and isinstance(child.ctx, ast.Store):
                    self.local_names |= {child.id}
            self.generic_visit(node)
            self.local_names = outer_names
            return node

        def visit_Name(self, node):
            is_lazy = node.id in lazy_names - self.local_names and isinstance(node.ctx, ast.Load)
            return ast.Attribute(ast.Name("_lazy"), node.id) if is_lazy else node

    tree = NameRewriter().visit(ImportRemover().visit(tree))
    return f"{_PREAMBLE}\n{ast.unparse(tree)}"
