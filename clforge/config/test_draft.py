"""Drafts a test from the signature of a program's first kernel, for `clforge init`."""

import re

_SIGNATURE = re.compile(
    r"\b(?:__kernel|kernel|KERNEL_FQ|__global__)\b[^;{}]{0,400}?\bvoid\s+(\w+)\s*\(([^()]*)\)"
)
_QUALIFIERS = re.compile(
    r"\b(?:__)?(?:global|constant|local|private|const|volatile|restrict|read_only|write_only|read_write)(?:__)?\b"
)
_SCALAR_TYPE = re.compile(r"(u?(?:char|short|int|long)|half|float|double)(2|3|4|8|16)?")
_ELEMENT_COUNT = 64


def draft_test(program_key: str, code: str, *, is_hip: bool) -> str:
    """A table that is commented out, since only the author knows valid sizes. `code` has no comments."""
    if not (match := _SIGNATURE.search(code)):
        return ""
    parameters = [parameter for parameter in match[2].split(",") if parameter.strip() not in ("", "void")]
    arguments = [_draft_argument(parameter, is_hip) for parameter in parameters]
    lines = (
        "Review the values, remove the comment marks, and run `clforge test`.",
        f"[[program.{program_key}.test]]",
        f'name = "{match[1]}"',
        f'kernel = "{match[1]}"',
        f"global_size = [{_ELEMENT_COUNT}]",
        *(f"args.{name} = {value}" for name, value in arguments),
    )
    return "\n" + "".join(f"# {line}\n" for line in lines)


def _draft_argument(parameter: str, is_hip: bool) -> tuple[str, str]:
    *type_tokens, name = re.findall(r"\w+", _QUALIFIERS.sub("", parameter.partition("[")[0])) or [""]
    type_name = re.sub(r"^unsigned ?", "u", " ".join(type_tokens)).replace("long long", "long")
    scalar = _SCALAR_TYPE.fullmatch("uint" if type_name == "u" else type_name)
    # The binary records neither the scalar type of a typedef nor any type of a HIP parameter.
    stated_type = "" if scalar and not is_hip else f', type = "{scalar[0] if scalar else "uint"}"'
    is_float = bool(scalar and scalar[1] in ("half", "float", "double"))
    if type_name == "sampler_t":
        return name, '{ addressing = "clamp_to_edge", filter = "nearest" }'
    if type_name.startswith("image"):
        shape = {
            "image1d_t": "64",
            "image1d_buffer_t": "64",
            "image3d_t": "1, 1, 64",
            "image2d_array_t": "1, 1, 64",
        }
        return name, f'{{ shape = [{shape.get(type_name, "1, 64")}, 4], fill = "random" }}'
    comment = "" if scalar else f"  # check the type: the source has {type_name}"
    if "*" in parameter or "[" in parameter:
        is_local = re.search(r"\b(?:__)?local\b", parameter)
        fill = "" if is_local else f', fill = "{"random" if is_float else "range"}"'
        return name, f"{{ count = {_ELEMENT_COUNT}{fill}{stated_type} }}{comment}"
    value = "1.0" if is_float else "1"
    if scalar and scalar[2]:
        value = f"[{', '.join([value] * int(scalar[2]))}]"
    return name, f"{{ values = {value}{stated_type} }}{comment}" if stated_type else value
