"""The rules of docs/architecture.md, checked on the source. Imports count wherever they stand."""

import ast
import graphlib
import importlib.util
from collections import defaultdict
from pathlib import Path

import pytest

# What each package may import of the others.
MAY_IMPORT = {
    "nextitem": ("pipeline", "serving", "preprocessing"),
    "pipeline": ("serving", "models", "preprocessing"),
    "serving": (
        "models",
        *(f"preprocessing.{name}" for name in ("errors", "object_store", "storage", "stored")),
    ),
    "preprocessing": (),
    "models": (),
}
FRAMEWORKS = ("tensorflow", "keras", "tf_keras")  # As prefixes, so with TFDS and TFRS.
# Benchmarks run these in environments of their own.
PEERS = ("rectools", "torch", "pytorch_lightning", "jax")
TFDS_SUBPROCESS = "preprocessing.logs.tfds_source"


class Source:
    """The modules of nextitem's packages under a folder."""

    def __init__(self, root):
        self.imports, self.classes = {}, defaultdict(list)
        paths = {
            ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__"): path
            for package in MAY_IMPORT
            for path in (root / package).rglob("*.py")
        }
        for module, path in paths.items():
            nodes = list(ast.walk(ast.parse(path.read_text())))
            package = ".".join(path.parent.relative_to(root).parts)
            self.imports[module] = {name for n in nodes for name in imported(n, package, paths)}
            for node in nodes:
                if isinstance(node, ast.ClassDef):
                    self.classes[node.name].append(module)

    def circle(self):
        try:
            graphlib.TopologicalSorter(self.imports).prepare()
        except graphlib.CycleError as error:
            return error.args[1][::-1]
        return []

    def forbidden(self):
        pairs = ((module, name) for module, names in self.imports.items() for name in names)
        return sorted(pair for pair in pairs if not is_allowed(*pair))

    def repeated_classes(self):
        return {name: sorted(found) for name, found in self.classes.items() if len(found) > 1}


def imported(node, package, modules):
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
        return [name if (name := f"{base}.{a.name}") in modules else base for a in node.names]
    return []


def is_allowed(module, name):
    package, target = module.partition(".")[0], name.partition(".")[0]
    if target in (*MAY_IMPORT, "tests", "benchmarks"):
        return target == package or target in MAY_IMPORT[package] or name in MAY_IMPORT[package]
    is_framework = target.startswith(FRAMEWORKS)
    return not (is_framework and package == "preprocessing" and module != TFDS_SUBPROCESS)


@pytest.fixture(scope="module")
def source():
    found = Source(Path(__file__).parents[1])
    assert found.imports.keys() >= MAY_IMPORT.keys()
    return found


def test_no_imports_form_a_circle(source):
    assert source.circle() == []


def test_imports_point_one_way(source):
    assert source.forbidden() == []


def test_no_class_name_is_defined_twice(source):
    assert source.repeated_classes() == {}


def test_every_module_that_a_benchmark_imports_exists(source):
    scripts = list(Path(__file__).parents[1].glob("benchmarks/**/*.py"))
    assert scripts
    for script in scripts:
        nodes = ast.walk(ast.parse(script.read_text()))
        for name in (name for node in nodes for name in imported(node, "", source.imports)):
            top = name.partition(".")[0]
            if top in MAY_IMPORT:
                assert name in source.imports, script
            elif top not in PEERS:
                assert script.with_stem(top).exists() or importlib.util.find_spec(top), script


def planted(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return Source(root)


@pytest.mark.parametrize(
    "back",
    [
        "import pipeline.a",
        "from . import a",
        "def late():\n    from pipeline import a",
        "if TYPE_CHECKING:\n    from pipeline.a import Name",
    ],
)
def test_a_planted_circle_is_caught(tmp_path, back):
    files = {"pipeline/a.py": "import pipeline.b", "pipeline/b/__init__.py": "import pipeline.c"}
    assert planted(tmp_path, files | {"pipeline/c.py": ""}).circle() == []
    circle = planted(tmp_path, {"pipeline/c.py": back}).circle()
    assert set(circle) == {"pipeline.a", "pipeline.b", "pipeline.c"}


@pytest.mark.parametrize(
    ("package", "name"),
    [
        ("models", "preprocessing.errors"),
        ("serving", "pipeline.files"),
        ("serving", "preprocessing.dataset"),
        ("preprocessing", "serving.errors"),
        ("preprocessing", "tensorflow_datasets"),
        ("pipeline", "nextitem"),
    ],
)
def test_a_planted_import_against_the_rules_is_caught(tmp_path, package, name):
    source = planted(tmp_path, {f"{package}/a.py": f"def late():\n    import {name}"})
    assert source.forbidden() == [(f"{package}.a", name)]


def test_a_planted_second_class_of_one_name_is_caught(tmp_path):
    source = planted(tmp_path, dict.fromkeys(["models/a.py", "serving/b.py"], "class Row: ..."))
    assert source.repeated_classes() == {"Row": ["models.a", "serving.b"]}
