"""The Python examples in the README and the manual run, in order, page by page."""

import re
from pathlib import Path

import pytest

import xlaviz as xv
from xlaviz import course, errors, schedule

ROOT = Path(__file__).parent.parent
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.S | re.M)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda p: p.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text(), {}
    for number, example in enumerate(EXAMPLE.finditer(text)):
        lines_before = text.count("\n", 0, example.start(1))
        file = tmp_path / f"{page.stem}_{number}.py"  # A kernel's source is read from its file.
        file.write_text("\n" * lines_before + example[1])
        exec(compile(file.read_text(), str(file), "exec"), names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.S))
    targets = [(page.parent / file if file else page, anchor) for file, anchor in links]
    assert [file for file, _ in targets if not file.exists()] == []
    assert [(file.name, anchor) for file, anchor in targets if anchor and anchor not in anchors(file)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_source_files_that_are_named_exist(page):
    text = page.read_text()
    modules = [name.replace(".", "/") for name in re.findall(r"python -m ((?:benchmarks|tests)[.\w]*\w)", text)]
    missing = [name for name in modules if not (ROOT / f"{name}.py").exists() and not (ROOT / name).is_dir()]
    files = re.findall(r"`(\w+/[\w/]+\.py)`", text)
    assert missing + [name for name in files if not any((top / name).exists() for top in (ROOT, ROOT / "xlaviz"))] == []


def test_the_readme_leads_to_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_the_api_page_has_every_public_name():
    listed = set(re.findall(r"\w+", " ".join(re.findall("`.*?`", (ROOT / "docs" / "api.md").read_text()))))
    faces = (xv.Program, xv.Kernel, xv.IndexingMap)
    names = {*xv.__all__, *schedule.__all__, *course.__all__, *(name for face in faces for name in dir(face))}
    names |= {name for name in dir(errors) if name.endswith("Error")}
    assert {name for name in names if not name.startswith("_")} - listed == set()
