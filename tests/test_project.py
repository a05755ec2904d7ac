"""The direction of imports, and the examples in the manual."""

import ast
import re
from pathlib import Path

import pytest

import stickbreak as sb

ROOT = Path(__file__).parent.parent
LAYERS = ["models", "inference", "api", "experiments"]
PAGES = [page for page in sorted(ROOT.glob("docs/*.md")) if "```python" in page.read_text()]
COMPARISON = ROOT / "docs" / "comparison.md"


def imported_layers(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), "a relative import hides its layer"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for package, *rest in ((prefix + alias.name).split(".") for alias in node.names):
                if package == "stickbreak":
                    yield rest[0] if rest and rest[0] in LAYERS else "api"


def test_imports_run_one_way():
    assert list(imported_layers("import stickbreak\nfrom stickbreak import inference")) == ["api", "inference"]
    for height, layer in enumerate(LAYERS):
        for path in (ROOT / layer).rglob("*.py"):
            assert set(imported_layers(path.read_text())) <= set(LAYERS[: height + 1]), path


def run_examples(page):
    names = {"__name__": "__main__"}
    exec(compile("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)), page.name, "exec"), names)
    return names


@pytest.mark.parametrize("page", [page for page in PAGES if page != COMPARISON], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples(page)


@pytest.mark.many_draws
def test_the_readmes_nuts_passes_and_agrees_with_the_manuals_gibbs():
    nuts = run_examples(ROOT / "README.md")["nuts"]
    comparison = sb.compare(nuts, run_examples(COMPARISON)["gibbs"])
    assert comparison.agrees, comparison
    assert "split-merge" in nuts.info["moves"]
