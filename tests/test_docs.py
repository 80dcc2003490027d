"""The docs' examples run and give what they show, and their links lead somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def words(text):
    """With numbers as numbers, since their last digit may differ between machines."""
    found = re.findall(r"(-?\d+\.?\d*)|([a-z]\w*)", text)
    return [float(number) if number else word for number, word in found]


@pytest.mark.parametrize(
    "page",
    [
        *("docs/start.md", "docs/files.md", "docs/papers.md"),
        *("docs/api.md", "docs/magic.md", "docs/plan.md", "docs/resuming.md", "docs/short-jobs.md"),
        pytest.param("README.md", marks=pytest.mark.heavy),
        pytest.param("docs/studies.md", marks=pytest.mark.heavy),
    ],
)
def test_the_examples_run(shared, page):
    text = (ROOT / page).read_text()
    for example, shown in re.findall(r"(?s)```python\n(.*?)```(?:\n\n```text\n(.*?)```)?", text):
        reply = shared.run(example, interactive=False)
        if page in ("README.md", "docs/start.md"):
            assert "Notice" not in reply.stream("stderr")
        if shown:
            given = reply.displays[-1]["text/plain"]
            assert words(given) == pytest.approx(words(shown), abs=0.011), given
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
