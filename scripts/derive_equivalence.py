"""Lists the processors that an LLVM release defines identically, for `targets/equivalence.toml`.

Usage: python scripts/derive_equivalence.py LLVM_PROJECT_DIRECTORY LLVM_TBLGEN
"""

import re
import subprocess
import sys
from itertools import combinations
from pathlib import Path

MAX_FEATURE_DIFFERENCE = 2  # pairs within this difference are candidates for a conditional entry


def read_processors(llvm, tblgen):
    """Each processor's scheduling model and all its features, implied ones included."""
    directory = llvm / "lib/Target/AMDGPU"
    command = [tblgen, "--print-records", "-I", llvm / "include", "-I", directory, directory / "AMDGPU.td"]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    pattern = r"^def (\w+) \{\t//.* (?:SubtargetFeature|Processor)\b.*\n((?:  .*\n)*)"
    records = {
        name: dict(re.findall(r"(\w+) = (.*);", body)) for name, body in re.findall(pattern, output, re.M)
    }

    def expand_features(text):
        names = re.findall(r"\w+", text)
        return frozenset(names).union(*(expand_features(records[name]["Implies"]) for name in names))

    return {
        record["Name"].strip('"'): (
            (record["SchedModel"], record["TuneFeatures"]),
            expand_features(record["Features"]),
        )
        for record in records.values()
        if "SchedModel" in record and re.fullmatch(r'"gfx\w+"', record["Name"])
    }


def main():
    groups = {}
    for name, definition in sorted(read_processors(Path(sys.argv[1]) / "llvm", sys.argv[2]).items()):
        groups.setdefault(definition, []).append(name)
    print("identical:", [names for names in groups.values() if len(names) > 1])
    for (first, first_names), (second, second_names) in combinations(groups.items(), 2):
        if first[0] == second[0] and len(first[1] ^ second[1]) <= MAX_FEATURE_DIFFERENCE:
            print("near:", first_names[0], second_names[0], sorted(first[1] ^ second[1]))


if __name__ == "__main__":
    main()
