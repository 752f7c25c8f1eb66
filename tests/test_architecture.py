import graphlib
import re

import pytest

from tests.helpers import ROOT

FORBIDDEN = {
    "schema.py": "gainjax|jax|pyarrow",
    "data": r"jax|flax|gainjax\.(layers|encoders|models|interactions|training|run|commands|config)",
    "encoders": r"optax|pyarrow|gainjax\.(data|models|interactions|training|run|commands|config)",
    "layers": r"optax|pyarrow|gainjax\.(data|encoders|models|interactions|training|run|commands|config)",
    "models": r"pyarrow|orbax|gainjax\.(data|training|run|commands|config)",
    "interactions": r"gainjax\.(data|models|training|run|commands|config)",
    "training": r"gainjax\.(data\.(?!rows|stored)|models\.(?!base)|models |run|commands|config)",
}


@pytest.mark.parametrize("part", FORBIDDEN)
def test_imports_run_one_way(part):
    path = ROOT / "gainjax" / part
    source = "\n".join(file.read_text() for file in (path.glob("*.py") if path.is_dir() else [path]))
    assert source
    assert not re.findall(rf"^(?:from|import) (?:{FORBIDDEN[part]}).*", source, re.M)


def test_no_two_parts_import_each_other():
    package, imports = ROOT / "gainjax", {}
    for file in package.rglob("*.py"):
        part = file.relative_to(package).parts[0].removesuffix(".py")
        named = re.findall(r"^from gainjax(?:\.(\w+)| import (.+))", file.read_text(), re.M)
        imports.setdefault(part, set()).update({*", ".join(map("".join, named)).split(", ")} - {part})
    order = list(graphlib.TopologicalSorter(imports).static_order())  # fails on a cycle
    assert order.index("data") < order.index("training") < order.index("fitting") < order.index("commands")
