import json

import jsonschema
import pytest

from clforge.resources import PACKAGE
from scripts import write_schemas
from tests import support


def stored(name):
    return json.loads((PACKAGE / "schemas" / f"{name}.json").read_bytes())


@pytest.mark.parametrize("name", write_schemas.DOCUMENTS)
def test_a_schema_is_that_of_its_type(name):
    assert stored(name) == json.loads(write_schemas.schema(name)), "run scripts/write_schemas.py"


@pytest.mark.parametrize(
    ("name", "command"), {"targets": "targets", "toolchains": "toolchain list", "cache": "cache info"}.items()
)
def test_a_look_up_follows_its_schema(name, command, workspace):
    jsonschema.validate(json.loads(support.clforge(*command.split(), "--json").stdout), stored(name))
