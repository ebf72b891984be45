"""`import nextitem`, and the names that the docs of each release have shown."""

import ast
import inspect
import os
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

import nextitem

ROOT = Path(__file__).parents[1]
# Each name in the docs of 0.1.0, with the arguments that they show. Never remove one.
RELEASED = {
    "pipeline.demo:demo": "out",
    "pipeline.errors:RefusedError": "",
    "pipeline.recommend:recommend": "directory history user k",
    "pipeline.recommend:recommend_all": "directory out k",
    "pipeline.stages:evaluate": "directory settings",
    "pipeline.stages:evaluate_export": "directory logs settings",
    "pipeline.stages:export": "directory settings",
    "pipeline.stages:prepare": "logs out items settings warm_start beam_options",
    "pipeline.stages:publish": "directory base_path settings",
    "pipeline.stages:run": "logs out items settings warm_start publish beam_options",
    "pipeline.stages:train": "directory settings",
    "pipeline.stages:tune": "directory settings minutes",
    "pipeline.weights:load": "",
    "pipeline.weights:load_file": "",
    "pipeline.workbench:Workbench.batches": "",
    "pipeline.workbench:Workbench.metrics": "",
    "pipeline.workbench:Workbench.new_model": "",
    "pipeline.workbench:Workbench.recommend": "k",
    "preprocessing.dataset:Dataset.items": "",
    "preprocessing.errors:InputError": "",
    "serving.client:Client.predict": "",
    "serving.client:Client.recommend": "k exclude allow_items",
    "serving.errors:ServingError": "",
    "serving.publishing:rollback": "base_path",
    "serving.server:serve": "base_path host rest_port grpc_port",
    "serving.session:Session.run": "",
}


def python(code, folder):
    """Runs code as a user would in `folder`, which comes before this copy of nextitem."""
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-c", code]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(("name", "arguments"), RELEASED.items())
def test_a_released_name_works_and_is_in_nextitem_too(name, arguments):
    found = pkgutil.resolve_name(name)
    if arguments:
        parameters = inspect.signature(found).parameters
        assert [each for each in parameters if each in arguments.split()] == arguments.split()
    module, _, attributes = name.partition(":")
    public = [getattr(nextitem, each) for each in nextitem.__all__]
    assert pkgutil.resolve_name(f"{module}:{attributes.split('.')[0]}") in public


def test_type_checkers_see_the_names_that_python_does():
    stub = ast.parse((ROOT / "nextitem/__init__.pyi").read_text())
    assert ast.literal_eval(stub.body[-1].value) == nextitem.__all__ == dir(nextitem)
    assert not hasattr(nextitem, "stages")


@pytest.mark.parametrize("package", ["pipeline", "preprocessing", "serving"])
def test_every_error_is_public(package):
    classes = inspect.getmembers(pkgutil.resolve_name(f"{package}.errors"), inspect.isclass)
    errors = [(name, own) for name, own in classes if issubclass(own, Exception)]
    assert errors
    assert errors == [(name, getattr(nextitem, name)) for name, _ in errors]


def test_no_name_loads_a_framework(tmp_path):
    done = python(
        "import sys, nextitem; print(*{'numpy', 'pyarrow', 'pydantic'} & sys.modules.keys())\n"
        "from nextitem import *; print(*{'tensorflow', 'apache_beam'} & sys.modules.keys())",
        tmp_path,
    )
    assert (done.stdout, done.stderr) == ("\n\n", "")


@pytest.mark.parametrize("file", ["{}.py", "{}/__init__.py"])
@pytest.mark.parametrize("name", ["models", "pipeline", "preprocessing", "serving"])
def test_a_users_module_of_the_same_name_is_explained(tmp_path, name, file):
    (path := tmp_path / file.format(name)).parent.mkdir(exist_ok=True)
    path.write_text("raise SystemExit('It was run.')")
    error = python("import nextitem", tmp_path).stderr.splitlines()[-1]
    assert error.startswith(f"ImportError: {path} shadows nextitem's own package `{name}`. Rename")


def test_a_folder_of_saved_models_shadows_nothing(tmp_path):
    (tmp_path / "models").mkdir()
    assert python("import nextitem; nextitem.run", tmp_path).stderr == ""
