"""Runs the differential tests in full, and prints each comparison that needs an explanation."""

import argparse
from collections import Counter
from pathlib import Path

from benchmarks.differential.corpora import iter_darktable_cases, iter_hashcat_cases
from benchmarks.differential.digest import iter_digest_comparisons
from benchmarks.differential.folding import compare_with_folder
from benchmarks.differential.functions import iter_function_cases
from benchmarks.differential.harness import compare_case
from benchmarks.differential.programs import create_program_case
from benchmarks.differential.references import LIBRARIES, Reference
from clforge.llvm.discovery import choose_toolchain

TARGETS = "gfx803,gfx900,gfx942,gfx1030,gfx1100,gfx1201"


def iter_comparisons(options, toolchain, references):
    """Yields a target and a comparison. Functions run on every target; programs and files take turns."""
    targets, directory = options.targets.split(","), options.cache
    if options.suite == "folding":
        yield from (
            (x, item) for x in targets for item in compare_with_folder(toolchain, x, directory, step=4)
        )
        return
    if options.suite == "digest":
        yield from iter_digest_comparisons(options.kernels, toolchain, directory)
        return
    if options.suite == "functions":
        pairs = ((case, target) for target in targets for case in iter_function_cases())
    elif options.suite == "programs":
        pairs = ((create_program_case(seed), targets[seed % len(targets)]) for seed in range(options.count))
    elif options.suite == "darktable":
        pairs = (
            (case, x)
            for x in targets
            for case in iter_darktable_cases(options.kernels, toolchain, x, directory)
        )
    else:
        pairs = iter_hashcat_cases(options.kernels, toolchain, targets, directory, options.count)
    is_corpus = options.kernels is not None  # PoCL takes seconds to compile one of its kernels
    for case, target in pairs:
        if options.match in case.name:
            results = compare_case(
                case, toolchain, target, references, directory, stops_at_agreement=is_corpus
            )
            yield from ((target, item) for item in results)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "suite", choices=("functions", "programs", "folding", "darktable", "hashcat", "digest")
    )
    parser.add_argument("--cache", type=Path, required=True, help="keeps binaries and reference results")
    parser.add_argument("--kernels", type=Path, help="the directory of darktable's or hashcat's kernels")
    parser.add_argument("--targets", default=TARGETS, help="each may have options, as in 'gfx1100 -O0'")
    parser.add_argument("--toolchain")
    parser.add_argument("--references", nargs="+", choices=LIBRARIES, default=["oclgrind", "pocl"])
    parser.add_argument("--count", type=int, default=100, help="of programs or hashcat files")
    parser.add_argument("--match", default="", help="runs only the cases whose name contains this text")
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    toolchain = choose_toolchain(options.toolchain, [], download=True, notify=print)
    counts = Counter()
    with Reference("oclgrind") as oclgrind, Reference("pocl") as pocl:
        references = [item for item in (oclgrind, pocl) if item.name in options.references]
        for target, comparison in iter_comparisons(options, toolchain, references):
            counts[comparison.verdict] += 1
            if comparison.detail:
                print(target, *comparison, sep=" | ", flush=True)
    print(", ".join(f"{verdict}: {count:,}" for verdict, count in counts.most_common()))
    return bool(counts["DISAGREES"])


if __name__ == "__main__":
    raise SystemExit(main())
