"""Every rule, collected from the layers that report them."""

from collections.abc import Iterator
from functools import cache
from importlib import import_module
from pkgutil import iter_modules
from types import ModuleType

from clforge.model.finding import Rule

_LAYERS = ("checks", "formats", "llvm", "engine", "emulator")


@cache
def get_rules() -> dict[str, Rule]:
    """Rules by id."""
    modules = (module for layer in _LAYERS for module in _import_submodules(f"clforge.{layer}.rules"))
    return {rule.id: rule for module in modules for rule in vars(module).values() if isinstance(rule, Rule)}


def _import_submodules(name: str) -> Iterator[ModuleType]:
    module = import_module(name)
    yield module
    for submodule in iter_modules(getattr(module, "__path__", ())):
        yield import_module(f"{name}.{submodule.name}")
