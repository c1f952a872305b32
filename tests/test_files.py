"""Every output file is written whole or not at all."""

import os
from pathlib import Path

import pytest

import xlaviz as xv
from xlaviz.cli import main
from xlaviz.files import drafting

NEGATE = "x = f32[300] parameter(0) \n y = negate(x)"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.hlo").write_text(NEGATE)


WRITERS = {
    "old.npz": lambda name: main(["run", "m.hlo", "--output", name]),
    "old.html": lambda name: main(["explain", "m.hlo", "--html", name]),
    "old.svg": lambda name: xv.compile(NEGATE).explore().save(name),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_stays_as_it_was_until_the_new_one_is_complete(name, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    Path(name).write_text("old")
    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", interrupt)
        try:
            assert WRITERS[name](name) == 130
        except KeyboardInterrupt:
            assert name == "old.svg"
    assert (sorted(os.listdir()), Path(name).read_text()) == (["m.hlo", name], "old")
    WRITERS[name](name)
    assert Path(name).stat().st_size > 1000


def test_a_link_and_the_permissions_stay():
    Path("m.hlo").chmod(0o600)
    Path("link").symlink_to("m.hlo")
    with drafting(Path("link")) as draft:
        draft.write_text("new")
    assert (Path("link").is_symlink(), Path("m.hlo").read_text()) == (True, "new")
    assert Path("m.hlo").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(("page", "cause"), [("m.hlo", "is an input"), ("no/page.html", "no folder"), (".", "plain")])
def test_a_page_that_cannot_be_written_is_refused_before_the_work(page, cause, capsys):
    assert main(["explain", "m.hlo", "--html", page]) == 1
    printed = capsys.readouterr()
    assert (printed.out, Path("m.hlo").read_text()) == ("", NEGATE) and cause in printed.err
