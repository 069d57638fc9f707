"""Whether code for one target id runs on another."""

from clforge.catalog import Catalog
from clforge.model.binary import Binary
from clforge.model.target import get_processor


def parse_feature_modes(target_id: str) -> dict[str, str]:
    """`{"xnack": "-"}` of `gfx90a:xnack-`."""
    return {feature[:-1]: feature[-1:] for feature in target_id.split(":")[1:]}


def get_feature_modes(binary: Binary, catalog: Catalog) -> dict[str, str]:
    """`on`, `off` or `any` for each mode that a code object's processor has."""
    if binary.format != "hsa" or binary.target is None:
        return {}
    signs = parse_feature_modes(binary.target)
    names = catalog[get_processor(binary.target)].features
    return {name: {"+": "on", "-": "off"}.get(signs.get(name, ""), "any") for name in names}


def get_compatible_processors(binary: Binary, catalog: Catalog) -> tuple[str, ...]:
    """The processors that the code may run on; none where the file does not say."""
    if binary.candidates or binary.target is None:
        return binary.candidates
    name = get_processor(binary.target)
    return (name, *catalog[name].covers) if name in catalog else (name,)


def is_incompatible(binary: Binary, device: str, catalog: Catalog) -> bool:
    """A feature mode that either side leaves unspecified is compatible."""
    names = get_compatible_processors(binary, catalog)
    binary_modes, device_modes = parse_feature_modes(binary.target or ""), parse_feature_modes(device)
    has_other_mode = any(device_modes.get(feature, sign) != sign for feature, sign in binary_modes.items())
    return has_other_mode or (bool(names) and get_processor(device) not in names)
