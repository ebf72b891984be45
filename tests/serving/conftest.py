from functools import cache
from pathlib import Path

import pytest

from tests.serving.shop import make_shop


@pytest.fixture(scope="session")
def exported(tmp_path_factory):
    """Gives a model's version folder. Each model is exported once, and then moved."""

    @cache
    def export(name):
        folder = Path(make_shop(name).export(tmp_path_factory.mktemp("run") / "export"))
        moved = folder.rename(tmp_path_factory.mktemp(name) / "1")
        folder.parent.rmdir()
        return moved

    return export
