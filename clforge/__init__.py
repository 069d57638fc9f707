"""Build, audit and ship OpenCL kernels for AMD GPUs that you don't own. docs/python.md describes this API."""

lazy from clforge.api import build as build
lazy from clforge.api import check as check
lazy from clforge.audit.inspection import InspectedFile as InspectedFile
lazy from clforge.cache.store import Cache as Cache
lazy from clforge.catalog import load_catalog as load_catalog
lazy from clforge.config.starter import init as init
lazy from clforge.diagnosis.diagnose import diagnose as diagnose
lazy from clforge.diagnosis.explain import explain as explain
lazy from clforge.engine.progress import Progress as Progress
lazy from clforge.errors import ClforgeError as ClforgeError
lazy from clforge.errors import MachineError as MachineError
lazy from clforge.errors import UsageError as UsageError
lazy from clforge.model.manifest import Build as Build
lazy from clforge.model.manifest import load_build as load_build
lazy from clforge.release.depfile import write_depfile as write_depfile
lazy from clforge.release.inspection import inspect as inspect
lazy from clforge.release.packaging import Release as Release
lazy from clforge.release.packaging import ReleaseRefused as ReleaseRefused
lazy from clforge.release.packaging import package as package
lazy from clforge.release.verification import inspect_release as inspect_release
lazy from clforge.reports.api import diff as diff
lazy from clforge.reports.api import report as report
lazy from clforge.version import __version__ as __version__
