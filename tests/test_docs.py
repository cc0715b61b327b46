"""The manual's examples run, and its links lead somewhere."""

import re

import pytest

from tests.pages import ROOT, TUTORIALS, examples, read, run_page

MANUAL = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SLOW = {"variational", "denoising", "mitigation", "mitigation-counts", "layouts"}  # they train


def name_of(page):
    return str(page.relative_to(ROOT)).removeprefix("docs/")


def marked(page):
    return pytest.param(page, marks=[pytest.mark.slow] if page.stem in SLOW else [])


@pytest.mark.parametrize("page", list(map(marked, filter(examples, MANUAL))), ids=name_of)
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
