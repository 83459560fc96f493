import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

SHARED = Path(__file__).resolve().parents[2] / "shared"
NO_CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests neither read nor fill the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ADVBOOK_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


def _shared(name):
    if not (SHARED / name).is_dir():
        stop = pytest.fail if os.environ.get("ADVBOOK_REQUIRE_DATA") == "1" else pytest.skip
        stop(f"needs the files in ../shared/{name}")
    return SHARED / name


@pytest.fixture(scope="session")
def data_dir():
    """The real data sets and the reference models, which the repository does not hold."""
    return _shared("data")


@pytest.fixture(scope="session")
def released_dir():
    """Models and a schema that were saved in format 1, with their inputs and their expected outputs."""
    return _shared("released/1")


@pytest.fixture(scope="session")
def html(tmp_path_factory):
    """The real book. Each notebook runs in a new kernel, in a folder with spaces and accents."""
    out = tmp_path_factory.mktemp("book") / "mon livre été"
    out.mkdir()
    done = subprocess.run(
        [Path(sys.executable).with_name("advbook"), "build"], cwd=out, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return out / "_build" / "html"


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=NO_CUDA)])
def device(request):
    return request.param


@pytest.fixture(scope="session")
def bolt():
    """The real Chronos-Bolt tiny, from the Hugging Face Hub or its cache."""
    from chronos import BaseChronosPipeline

    try:
        return BaseChronosPipeline.from_pretrained("amazon/chronos-bolt-tiny")
    except OSError as error:
        stop = pytest.fail if os.environ.get("ADVBOOK_REQUIRE_DATA") == "1" else pytest.skip
        stop(f"needs amazon/chronos-bolt-tiny: {error}")
