"""Downloads conda packages into clforge's data directory."""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
lazy import asyncio

lazy import rattler
lazy from rattler.package_streaming import download_and_extract

from clforge.errors import MachineError
from clforge.files import lock_file


def create_directory_once(
    directory: Path, populate: Callable[[Path], Path], notify: Callable[[str], None]
) -> Path:
    """Create `directory` atomically. `populate` works in a staging directory, and returns the result's path."""
    if directory.exists():
        return directory
    try:
        directory.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise MachineError(
            f"Cannot install into {directory}: {error.strerror}. Set CLFORGE_DATA_DIR to another directory."
        ) from error
    with lock_file(
        Path(f"{directory}.lock"), lambda: notify(f"Waiting for another install of {directory.name}.")
    ):
        if not directory.exists():
            staging_directory = Path(f"{directory}.partial")
            shutil.rmtree(staging_directory, ignore_errors=True)
            try:
                staging_directory.mkdir()
                populate(staging_directory).rename(directory)
            finally:
                shutil.rmtree(staging_directory, ignore_errors=True)
    return directory


@contextmanager
def explain_download_errors(subject: str, advice: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # rattler's errors have no common base
        message = f"Could not install {subject} from {_get_channel()}: {str(error).strip()}\n{advice}"
        raise MachineError(message) from error


def install_packages(
    specifications: Sequence[str], staging_directory: Path, notify: Callable[[str], None]
) -> Path:
    """Install the host's packages with their dependencies, and return the prefix."""
    prefix, platform = staging_directory / "prefix", rattler.Subdir.current()

    async def install() -> None:
        records = await rattler.solve(
            [_get_channel()],
            specifications,
            gateway=rattler.Gateway(cache_dir=staging_directory / "index"),
            platforms=[platform, "noarch"],
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        megabytes = sum(record.size or 0 for record in records) // 10**6
        notify(f"Downloading {len(records)} packages for {platform}, {megabytes} MB.")
        cache_directory = staging_directory / "packages"
        await rattler.install(
            records, prefix, cache_dir=cache_directory, platform=platform, show_progress=os.isatty(2)
        )

    asyncio.run(install())
    return prefix


def extract_linux_package(specification: str, staging_directory: Path) -> Path:
    """Unpack one linux-64 package on any host, for files that no CPU executes. Returns its directory."""
    directory = staging_directory / "package"

    async def extract() -> None:
        gateway = rattler.Gateway(cache_dir=staging_directory / "index")
        sources = await gateway.query([_get_channel()], ["linux-64"], [specification], recursive=False)
        if not (records := [record for records in sources for record in records]):
            raise LookupError(f"it has no package {specification}.")
        record = max(records, key=lambda record: record.build_number)
        await download_and_extract(rattler.Client(), record.url, directory, record.sha256)

    asyncio.run(extract())
    return directory


def _get_channel() -> str:
    return os.environ.get("CLFORGE_CONDA_CHANNEL", "conda-forge")
