"""The manual's examples run and show their real output, and its reference has every public name."""

import re
import subprocess
import sys

import pytest

import marginqp as mq
from tests.support import ROOT
from tests.support.examples import shows

PAGES = {
    page: page.read_text(encoding="utf-8") for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}


def examples(page):
    command = [sys.executable, "-m", "tests.support.examples", page]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if re.search("```(python|console)", PAGES[page])],
    ids=lambda page: page.name,
)
def test_examples_show_their_real_output(page):
    done = examples(page)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    "text",
    [
        "```python\nprint(2)\n```\n",
        "```python\nprint(2)\n```\n\n```text\n3\n```\n",
        "```python\nprint(2 / 0)\n```\n",
        "```console\n$ echo 2\n3\n```\n",
    ],
)
def test_hidden_or_wrong_output_fails(text, tmp_path):
    (tmp_path / "page.md").write_text(text)
    assert examples(tmp_path / "page.md").returncode == 1


def test_only_times_and_rounding_may_differ():
    assert shows("optimal  gap 2e-15, 3.1 ms\n...\nend", "optimal gap 0, 0.2 s\none\ntwo\nend")
    assert not shows("optimal gap 2e-15", "inaccurate gap 2e-15")
    assert not shows("gap 2e-15", "gap 2e-05")
    assert not shows("w = 0.5", "w = -0.5")
    assert not shows("...\nend", "end\nmore")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", PAGES[page])
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_has_every_public_name():
    listed = re.findall(
        r"^\.\. auto\w+:: marginqp\.(?:\w+\.)*(\w+)$", PAGES[ROOT / "docs" / "reference.md"], re.M
    )
    assert sorted(listed) == sorted(mq.__all__)


def test_the_readme_leads_to_every_page():
    readme = PAGES[ROOT / "README.md"]
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name}" not in readme] == []
