"""Every output file is written whole or not at all, and replaces only an earlier output."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import xlaviz as xv
from xlaviz.cli import main
from xlaviz.files import atomic_write

NEGATE = "x = f32[300] parameter(0) \n y = negate(x)"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.hlo").write_text(NEGATE)


WRITERS = {
    "old.npz": lambda name: main(["run", "m.hlo", "--output", name]),
    "old.html": lambda name: main(["explain", "m.hlo", "--html", name]),
    "old.svg": lambda name: xv.compile("m.hlo").explore().save(name),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_stays_as_it_was_until_the_new_one_is_complete(name, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    Path("m.hlo").write_text(NEGATE.replace("300", "400"))
    Path(name).touch()
    WRITERS[name](name)
    old = Path(name).read_bytes()
    Path("m.hlo").write_text(NEGATE)
    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", interrupt)
        try:
            assert WRITERS[name](name) == 130
        except KeyboardInterrupt:
            assert name == "old.svg"
    assert (sorted(os.listdir()), Path(name).read_bytes()) == (["m.hlo", name], old)
    WRITERS[name](name)
    assert Path(name).stat().st_size > 1000 and Path(name).read_bytes() != old


def test_a_link_and_the_permissions_stay():
    Path("m.hlo").chmod(0o600)
    Path("link").symlink_to("m.hlo")
    with atomic_write(Path("link")) as draft:
        draft.write_text("new")
    assert (Path("link").is_symlink(), Path("m.hlo").read_text()) == (True, "new")
    assert Path("m.hlo").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(("page", "cause"), [("m.hlo", "is an input"), ("no/page.html", "no folder"), (".", "plain")])
def test_a_page_that_cannot_be_written_is_refused_before_the_work(page, cause, capsys):
    assert main(["explain", "m.hlo", "--html", page]) == 1
    printed = capsys.readouterr()
    assert (printed.out, Path("m.hlo").read_text()) == ("", NEGATE) and cause in printed.err


UNRELATED = {
    "dump.after_optimizations.txt": lambda path: path.write_text(NEGATE),
    "index.html": lambda path: path.write_text('<!doctype html>\n<html lang="en"><p>See class="xv-page".'),
    "weights.npz": lambda path: np.savez(path, w=np.ones(3)),
    "case.npz": lambda path: np.savez(path, out0=np.ones(3), in0=np.ones(3)),
}


@pytest.mark.parametrize("command", [("explain", "--html"), ("run", "--output")])
@pytest.mark.parametrize("name", UNRELATED)
def test_an_unrelated_file_is_never_replaced(command, name, capsys):
    UNRELATED[name](Path(name))
    before = Path(name).read_bytes()
    assert main([*command, name, "m.hlo"]) == 1
    assert Path(name).read_bytes() == before and f"Will not write over {name}" in capsys.readouterr().err


@pytest.mark.parametrize("command", [("explain", "--html"), ("explain", "--json", "--html"), ("run", "--output")])
def test_the_output_is_written_although_nothing_reads_the_pipe(command):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(
        [sys.executable, "-m", "xlaviz.cli", *command, "out", "m.hlo"], stdout=writer, stderr=subprocess.PIPE
    )
    os.close(writer)
    assert done.stderr == b"" and Path("out").stat().st_size > 1000
