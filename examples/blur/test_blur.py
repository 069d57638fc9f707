"""Checks the blur binaries against NumPy. Run it with `pytest examples/blur`."""

from pathlib import Path

import numpy as np
import pytest

import clforge

WIDTH, HEIGHT, SIGMA = 200, 8, 1.5


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    config = Path(__file__).with_name("clforge.toml")
    return clforge.build(config=config, targets=["gfx906", "gfx1100"], out=tmp_path_factory.mktemp("out"))


def blur_rows(image, radius):
    weights = np.exp(-(np.arange(-radius, radius + 1) ** 2) / (2 * SIGMA**2))
    padded = np.pad(image, ((0, 0), (radius, radius), (0, 0)), mode="edge")
    blurred = sum(weight * padded[:, index : index + WIDTH] for index, weight in enumerate(weights))
    return (blurred / weights.sum()).transpose(1, 0, 2)


def test_blur_rows_matches_numpy(build):
    image = np.random.default_rng(1).random((HEIGHT, WIDTH, 4), np.float32)
    assert build.manifest.passed
    for cell in build.manifest.cells:
        out = np.zeros((WIDTH, HEIGHT, 4), np.float32)
        run = clforge.run_kernel(
            build.folder / cell.artifact,
            "blur_rows",
            global_size=(256, HEIGHT),
            args={"in": image, "out": out, "width": WIDTH, "height": HEIGHT, "sigma": SIGMA},
        )
        assert run.status == "passed", run.findings
        np.testing.assert_allclose(out, blur_rows(image, int(cell.matrix["RADIUS"])), rtol=1e-5)
