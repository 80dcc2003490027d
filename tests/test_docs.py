"""The docs' examples run, and their links lead somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize(
    "page",
    [
        *("docs/api.md", "docs/magic.md", "docs/plan.md", "docs/resuming.md", "docs/short-jobs.md"),
        pytest.param("README.md", marks=pytest.mark.heavy),
        pytest.param("docs/studies.md", marks=pytest.mark.heavy),
    ],
)
def test_the_examples_run(shared, page):
    for example in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
        shared.run(example, interactive=False)
    statuses = shared.value("[str(job.status) for each in list_sweeps() for job in each.wait()]")
    assert statuses and set(statuses) <= {"done", "pruned"}


def test_links_lead_somewhere():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
    links = [
        (page, link)
        for page in pages
        for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    ]
    assert links
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []
