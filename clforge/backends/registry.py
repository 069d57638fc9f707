"""Finds backends by name. A build imports only those that it uses."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from importlib import import_module
from typing import cast, get_args

from clforge.backends.base import Backend, ToolchainRequest
from clforge.errors import MachineError, UsageError
from clforge.llvm.discovery import Candidate
from clforge.model.cell import BackendName, Cell, Toolchain
from clforge.model.target import Target
from clforge.source.language import LANGUAGES

# It takes every --toolchain that no other backend accepts, and parses sources for the checks.
DEFAULT_BACKEND: BackendName = "clang"


@cache
def get_backend(name: BackendName) -> Backend:
    return cast("Backend", import_module(f"clforge.backends.{name}").BACKEND)


def find_toolchains(
    backends: Sequence[BackendName],
    names: Sequence[str],
    targets: Sequence[Target],
    *,
    download: bool,
    notify: Callable[[str], None],
    include_default: bool = False,
) -> list[list[Toolchain]]:
    """One list for each of `names`, and one for each backend that none of them belongs to.

    A target's toolchain is the first in a list that has it. `include_default` starts each list with the default.
    """
    names_by_backend: dict[BackendName, list[str]] = {backend: [] for backend in backends}
    for name in names:
        names_by_backend[_choose_backend(name, list(names_by_backend))].append(name)

    def find_toolchain(backend: BackendName, name: str, targets: Sequence[Target]) -> Toolchain:
        try:
            return get_backend(backend).find_toolchain(ToolchainRequest(name, targets, download, notify))
        except MachineError as error:
            unselected = (other for other in get_args(BackendName) if other not in backends)
            if name != backend and (other := _find_accepting_backend(name, unselected)):
                raise UsageError(f"The toolchain {name} needs --backend {other}.") from error
            raise

    def cover_targets(backend: BackendName, name: str) -> list[Toolchain]:
        toolchains = [find_toolchain(backend, name, () if include_default else targets)]
        missing = targets
        while missing := [target for target in missing if target.name not in toolchains[-1].targets]:
            toolchain = find_toolchain(backend, name, missing)
            if not any(target.name in toolchain.targets for target in missing):
                break
            toolchains.append(toolchain)
        return toolchains

    return [
        cover_targets(backend, name)
        for backend, backend_names in names_by_backend.items()
        for name in backend_names or [backend]
    ]


def iter_all_candidates() -> Iterator[Candidate]:
    for name in get_args(BackendName):
        yield from get_backend(name).iter_candidates()


def get_unsupported_reason(cell: Cell) -> str | None:
    backend, language = get_backend(cell.toolchain.backend), LANGUAGES[cell.recipe.language]
    if language not in backend.languages:
        return f"{cell.toolchain.name} cannot compile {language.title}. Use --backend {DEFAULT_BACKEND}."
    if cell.bits not in language.host_bits:
        return f"{language.title} has no runtime for {cell.bits}-bit applications."
    reason = backend.get_unsupported_reason(cell)
    if not reason and cell.recipe.wave not in (None, *cell.gpu.wave_sizes):
        return f"This target cannot run wave{cell.recipe.wave}. Set `wave` in an override for those that can."
    return reason


def get_artifact_name(cell: Cell) -> str:
    return cell.id + get_backend(cell.toolchain.backend).artifact_suffix


def _choose_backend(name: str, backends: list[BackendName]) -> BackendName:
    if backend := backends[0] if len(backends) == 1 else _find_accepting_backend(name, backends):
        return backend
    if DEFAULT_BACKEND in backends:
        return DEFAULT_BACKEND
    raise MachineError(f"The toolchain {name} is none of {', '.join(backends)}. Give the tool's executable.")


def _find_accepting_backend(name: str, backends: Iterable[BackendName]) -> BackendName | None:
    return next((backend for backend in backends if get_backend(backend).accepts_toolchain(name)), None)
