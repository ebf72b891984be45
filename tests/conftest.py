import os
import tempfile

import pytest

from pipeline.compilation_cache import use_compilation_cache
from tests.s3 import s3_server

# Test modules import TensorFlow directly, so set what pipeline/runtime.py would.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")
# The models are tiny, so optimising their machine code would take longer than running it.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes"
os.environ["TF_USE_LEGACY_KERAS"] = "1"
# Each process of the tests has a cache of its own, which the commands that it starts share.
_cache = tempfile.TemporaryDirectory(prefix="nextitem-cache-")
os.environ |= {"XDG_CACHE_HOME": _cache.name, "TF_XLA_FLAGS": ""}
use_compilation_cache()


@pytest.fixture(scope="module", autouse=True)
def _without_costly_extras(request):
    """Checking an export and scoring every placement each take seconds, however small the model.

    So only modules that are marked `whole_stages`, and commands in processes of their own, do them.
    """
    with pytest.MonkeyPatch.context() as patch:
        is_whole = request.node.get_closest_marker("whole_stages")
        if not is_whole and "preprocessing" not in request.path.parts:
            patch.setattr("serving.export.saved_model.verify", lambda *_: None)
            patch.setattr("pipeline.evaluation.held_out.rank_placements", lambda *_: {})
        yield


@pytest.fixture(scope="session")
def bucket(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as url:
        yield url
