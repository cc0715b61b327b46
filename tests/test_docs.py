"""The manual's examples run, its links lead somewhere, and its API reference is current."""

import re
import runpy

import pytest

from tests.pages import ROOT, TUTORIALS, examples, read, run_page

MANUAL = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def name_of(page):
    return str(page.relative_to(ROOT)).removeprefix("docs/")


@pytest.mark.parametrize("page", list(filter(examples, MANUAL)), ids=name_of)
def test_examples_run(page, tmp_path):
    run_page(page, tmp_path)


@pytest.mark.parametrize("page", [*MANUAL, *sorted(TUTORIALS.glob("*.md"))], ids=name_of)
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", read(page)):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.+)", read(path), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w\- ]", "", h).lower().replace(" ", "-") for h in headings
            ]


def test_api_reference_is_current():
    script = runpy.run_path(str(ROOT / "scripts" / "api_reference.py"))
    current = script["PAGE"].read_text(encoding="utf-8")
    assert script["page"]() == current, "run python scripts/api_reference.py"
