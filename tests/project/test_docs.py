import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def extract_examples(page):
    """Return the Python blocks, padded so that a traceback has the line numbers of `page`."""
    text = page.read_text("utf-8")
    blocks = re.finditer(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    return ["\n" * text.count("\n", 0, block.start(1)) + block[1] for block in blocks]


def extract_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def check_stepping_results(results):
    assert results.prevalences[0] == 0 and 0 < results.prevalences[1] < results.prevalences[2] < 1
    (recurrent, ewma), errors = results.study.mse.values, results.study.mse_se.values
    assert recurrent < ewma - 5 * errors.sum()


def check_rewiring_results(results):
    slow, fast = results.study.mse.idxmin("step_size").values
    assert slow < fast < results.study.step_size.max()


def check_cusum_results(results):
    """The delay grows by about 1 / divergence per unit of threshold (Lorden 1971)."""
    pmfs, delays = np.asarray(results.pmfs), np.asarray(results.delays)
    divergence = pmfs[1] @ np.log(pmfs[1] / pmfs[0])
    assert (delays[-1] - delays[0]) / 5 == pytest.approx(1 / divergence, rel=0.1)
    assert (np.diff(results.false_alarm_rates) < 0).all()


RESULT_CHECKS = {
    "stepping.md": check_stepping_results,
    "rules.md": check_rewiring_results,
    "recipes.md": check_cusum_results,
}


@pytest.mark.parametrize("page", [*filter(extract_examples, PAGES)], ids=lambda page: page.name)
def test_examples_run_in_order_in_an_empty_directory(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for example in extract_examples(page):
        exec(compile(example, page, "exec"), namespace)
    plt.close("all")
    RESULT_CHECKS.get(page.name, lambda _: None)(SimpleNamespace(**namespace))
    assert all(path.stat().st_size for path in tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "limit"), [("recipes", 20), ("inference", 20), ("rules", 25), ("stepping", 25)]
)
def test_each_recipe_is_under_its_line_limit(name, limit):
    recipes = extract_examples(ROOT / f"docs/{name}.md")
    assert max(len(code.strip().splitlines()) for code in recipes) < limit


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_and_anchors_resolve(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for name, anchor in re.findall(r"]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / (name or page.name)
        assert target.exists(), name
        assert not anchor or anchor in extract_anchors(target), (name, anchor)


def test_the_api_reference_is_up_to_date():
    script = runpy.run_path(str(ROOT / "docs/build_api.py"))
    actual, expected = script["PAGE_PATH"].read_text("utf-8"), script["render_page"]()
    assert actual == expected, "docs/api.md is stale: run `python docs/build_api.py`"
