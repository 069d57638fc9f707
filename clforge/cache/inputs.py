"""Records the files that a compile read, and tests whether it would read the same ones again."""

import os
import posixpath
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePath

from clforge.files import hash_file
from clforge.model.inputs import Inputs

_CLOCK_TICK_NS = 15_000_000  # the clock of file times may lag by this much
_MIN_NAMES_FOR_LISTING = 8
# JSON cannot hold the bytes of a path that is not UTF-8, so a record has private-use characters for them.
_TO_RECORDED = {0xDC00 + byte: 0xF700 + byte for byte in range(0x80, 0x100)}
_FROM_RECORDED = {recorded: surrogate for surrogate, recorded in _TO_RECORDED.items()}

type _Signature = tuple[int, int, tuple[int, int]]  # change time, size, device and inode
type _NameTree = dict[str, _NameTree]  # by path component; the key "" ends a name


class InputTracker:
    """Hashes each file once in a run, and detects any that is edited after the run began."""

    def __init__(self, project_directory: Path) -> None:
        self._root = project_directory
        self._start_time = time.time_ns()
        self._states: dict[str, tuple[str, _Signature | None]] = {}

    def wait_for_clock_tick(self) -> None:
        """Call before any file is read. An edit after this has a later time than the start."""
        time.sleep(max(0, self._start_time + _CLOCK_TICK_NS - time.time_ns()) / 1e9)

    def record_inputs(
        self, files: Iterable[str], search_directories: Iterable[str] = (), names: Iterable[str] = ()
    ) -> Inputs:
        """`names` are the header names that were looked up besides those of `files`."""
        paths = {file: PurePath(file) for file in (file.translate(_TO_RECORDED) for file in files)}
        directories = {
            PurePath(directory.translate(_TO_RECORDED)) for directory in (".", *search_directories)
        }
        directories.update(path.parent for path in paths.values())
        # The name in the include directive is unknown, so it may be the path below any of the directories.
        all_names = {name.translate(_TO_RECORDED) for name in names}
        for path in paths.values():
            all_names.update(
                path.relative_to(parent).as_posix() for parent in path.parents if parent in directories
            )
        hashes = {file: self._get_state(file)[0] for file in paths}
        inputs = Inputs(
            hashes, tuple(sorted(map(PurePath.as_posix, directories))), tuple(sorted(all_names)), {}
        )
        for match, file in self._find_matches(inputs).items():
            if not self._is_new(self._get_signature(match)):
                inputs.matches[match] = file
        return inputs

    def is_current(self, inputs: Inputs) -> bool:
        """Whether the inputs that an earlier run recorded are unchanged."""
        is_unchanged = all(
            digest and self._get_state(file)[0] == digest for file, digest in inputs.hashes.items()
        )
        return is_unchanged and not self.find_shadowing_file(inputs)

    def find_edited_file(self, inputs: Inputs) -> str | None:
        """An input that was edited, or a shadowing file that appeared, since this run began."""
        edited = (file for file in inputs.hashes if self._get_state(file)[1] != self._get_signature(file))
        return next(edited, None) or self.find_shadowing_file(inputs)

    def find_shadowing_file(self, inputs: Inputs) -> str | None:
        """A new file with the name of a header, or a link to an input that now leads to another file."""
        matches = self._find_matches(inputs)
        changed = (match for match, file in matches.items() if inputs.matches.get(match) != file)
        removed = (
            match
            for match, file in inputs.matches.items()
            if file not in ("", match) and match not in matches
        )
        return next(changed, None) or next(removed, None)

    def list_searched_directories(self, inputs: Inputs) -> set[Path]:
        """The directories whose entries decide the header lookups; for a missing one, its nearest ancestor."""
        paths = (self.resolve_path(directory) for directory, _ in self._walk_names(inputs))
        return {
            next(parent for parent in (path, *path.parents) if parent.is_dir() or not parent.name)
            for path in paths
        }

    def resolve_path(self, recorded: str) -> Path:
        path = self._root / recorded
        return (
            path if recorded.isascii() or path.exists() else self._root / recorded.translate(_FROM_RECORDED)
        )

    def _find_matches(self, inputs: Inputs) -> dict[str, str]:
        if not inputs.directories:
            return {}
        paths = [*inputs.hashes, *(path for _, files in self._walk_names(inputs) for path in files)]
        signatures = {path: self._get_signature(path) for path in dict.fromkeys(paths)}
        first_names = {signatures[file]: file for file in reversed(inputs.hashes)}
        return {
            path: first_names.get(signature, "") for path, signature in signatures.items() if signature[0]
        }

    def _walk_names(self, inputs: Inputs) -> Iterator[tuple[str, list[str]]]:
        """Each directory that the names lead to, with its candidate files. None is read twice for the same names."""
        root: _NameTree = {}
        for name in inputs.names:
            tree = root
            for component in (*PurePath(name).parts, ""):
                tree = tree.setdefault(component, {})
        pending, visited = [(directory, root) for directory in inputs.directories], set()
        folded: dict[int, dict[str, list[str]]] = {}
        for directory, tree in pending:
            # With `..`, many paths lead to one directory.
            key = os.path.realpath(self.resolve_path(directory)) if ".." in directory else directory, id(tree)
            if key in visited:
                continue
            visited.add(key)
            files = []
            for component in self._list_components(directory, tree, folded):
                path = component if directory == "." else posixpath.join(directory, component)
                if "" in tree[component]:
                    files.append(path)
                if len(tree[component]) > ("" in tree[component]) and self.resolve_path(path).is_dir():
                    pending.append((path, tree[component]))
            yield directory, files

    def _list_components(
        self, directory: str, tree: _NameTree, folded: dict[int, dict[str, list[str]]]
    ) -> list[str]:
        """The keys of `tree` that may exist in `directory`, also on a file system that ignores case."""
        if len(tree) >= _MIN_NAMES_FOR_LISTING:
            if id(tree) not in folded:
                folded[id(tree)] = {}
                for name in filter(None, tree):
                    is_listed = name.isascii() and name != ".." and not PurePath(name).anchor
                    folded[id(tree)].setdefault(name.lower() if is_listed else "", []).append(name)
            with suppress(OSError):
                entries = sorted(map(str.lower, os.listdir(self.resolve_path(directory))))  # noqa: PTH208
                return [name for entry in ("", *entries) for name in folded[id(tree)].get(entry, ())]
        return list(filter(None, tree))

    def _get_state(self, file: str) -> tuple[str, _Signature | None]:
        """A file's hash, and the signature that it has until it is edited."""
        if file not in self._states:
            signature, digest = self._get_signature(file), ""
            with suppress(OSError):
                digest = hash_file(self.resolve_path(file)) if signature[0] else ""
            self._states.setdefault(file, (digest, None if self._is_new(signature) else signature))
        return self._states[file]

    def _is_new(self, signature: _Signature) -> bool:
        # A time in the future means only that another machine's clock is ahead.
        return self._start_time < signature[0] <= time.time_ns()

    def _get_signature(self, file: str) -> _Signature:
        with suppress(OSError, ValueError):
            if stat.S_ISREG((status := self.resolve_path(file).stat()).st_mode):
                change_time = status.st_mtime_ns if os.name == "nt" else status.st_ctime_ns
                return change_time or 1, status.st_size, (status.st_dev, status.st_ino)
        return 0, 0, (0, 0)
