"""Handed-in files, named as people, browsers, Colab and learning management systems name them."""

import io
import zipfile

import pytest

from tests.course import students
from tests.course.students import write
from xlaviz.course import notebooks
from xlaviz.course.grading.folder import open_course
from xlaviz.course.grading.inbox import collect

TEMPLATE = notebooks.read(students.FOLDER / "template" / "template.ipynb")
SOURCES = {
    **students.SOURCES,
    **{name: students.filled(TEMPLATE, {TEMPLATE["cells"][1]["id"]: f"# {name}"}) for name in ("rotate", "turn")},
}


def work(signed="", assignment="a2_cover", **answers):
    blank = notebooks.for_students(SOURCES[assignment])
    return students.filled(blank, {"student": f'student = "{signed}"', **answers})


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, notebooks.text(content) if isinstance(content, dict) else content)
    return buffer.getvalue()


@pytest.fixture
def deliver(tmp_path):
    for name, notebook in SOURCES.items():
        write(tmp_path / "source" / name / f"{name}.ipynb", notebook)

    def deliver(files, inbox="inbox", enrolled=()):
        """Add files to the inbox. Return the complaints, and all that has been filed as student/assignment."""
        for name, content in files.items():
            (path := tmp_path / "inbox" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(notebooks.text(content).encode() if isinstance(content, dict) else content)
        with open_course(tmp_path) as course:
            collect(course, tmp_path / inbox, enrolled)
        return "\n".join(course.problems), sorted("/".join(path.parts[-2:]) for path in tmp_path.glob("submitted/*/*"))

    return deliver


@pytest.fixture
def hand_in(deliver):
    return lambda file, *arguments, **answers: deliver({file: work(*arguments, **answers)})


def filed_answer(tmp_path, student):
    cells = notebooks.read(tmp_path / "submitted" / student / "a2_cover" / "a2_cover.ipynb")["cells"]
    return next(notebooks.source(cell) for cell in cells if cell["id"] == "cover")


@pytest.mark.parametrize(
    ("file", "signed", "student"),
    [
        ("a2_cover (1).ipynb", "Ada Lovelace", "ada-lovelace"),
        ("Copia_de_a2_cover.ipynb", "José Núñez", "josé-núñez"),
        ("a2_cover-2.ipynb.json", "../../O'Neil", "o-neil"),
        ("Cy/untitled.ipynb", "Somebody else", "cy"),
        ("a2_cover/bo.ipynb", "", "bo"),
        ("bo_final_v2.ipynb", "", "bo"),
        ("student1/a2_cover.ipynb", "Ada", "student1"),
        ("ada/Copia_de_a2_cover.ipynb", "", "ada"),
        ("__ada/a2_cover.ipynb", "", "ada"),
        (".ada/a2_cover.ipynb", "", "ada"),
        ("late/a2_cover.ipynb", "Fay", "fay"),
        ("Late submissions (2)/2026-03-01/fay_a2_cover.ipynb", "", "fay"),
        ("submissions/Section B/s1234567/ada_a2_cover.ipynb", "Ada", "s1234567"),
        ("physics/ada/a2_cover.ipynb", "Ada Lovelace", "ada"),
        ("ada_2026_03_a2_cover.ipynb", "Ada", "ada"),
        ("lovelaceada_4021_99817_a2_cover-1.ipynb", "Ada", "lovelaceada-4021"),
        ("lovelaceada_LATE_4021_99817_bo_a2_cover.ipynb", "", "lovelaceada-4021"),
        ("LATE_anon_x3Fq9_99817_a2_cover.ipynb", "", "anon-x3fq9"),
        ("Ada Lovelace_5176644_assignsubmission_file_/work/a2_cover.ipynb", "Bo", "ada-lovelace"),
        ("Ada Lovelace_5176644_assignsubmission_file/a2_cover.ipynb", "", "ada-lovelace"),
        ("Ada Lovelace_5176644_assignsubmission_file_a2_cover.ipynb", "", "ada-lovelace"),
        ("Participant_5176644_assignsubmission_file/a2_cover.ipynb", "", "participant-5176644"),
        ("Assignment 2. Cover_ec529919_attempt_2026-09-15-06-45-50_a2_cover.ipynb", "Ada", "ec529919"),
        ("a2_cover_ada_l_attempt_2026-09-15-06-45-50_a2_cover.ipynb", "", "ada_l"),
        ("Copy of Ada L_a2_cover (1).ipynb", "", "ada-l"),
        ("Copy_of_20417_a2_cover_(2).ipynb.txt", "", "20417"),
    ],
)
def test_a_student_is_known_by_folder_or_signature_or_file_name(hand_in, file, signed, student):
    assert hand_in(file, signed) == ("", [f"{student}/a2_cover"])


@pytest.mark.parametrize(
    "file",
    [
        "a2_cover",
        "a2_cover(1)",
        "a2_cover-2",
        "Copy_of_Copy_of_a2_cover_(3)",
        "a2_cover_final",
        "a2_cover-endgültig",
        "final_a2_cover",
        "Untitled3",
        "late/my homework",
    ],
)
def test_what_a_browser_or_a_remark_adds_is_nobodys_name(hand_in, file):
    problems, filed = hand_in(f"{file}.ipynb")
    assert "does not say whose" in problems and not filed


def test_assignments_from_one_template_are_told_apart(hand_in):
    hand_in("x.ipynb", "ada", "turn")
    assert hand_in("y.ipynb", "bo", "rotate") == ("", ["ada/turn", "bo/rotate"])
    assert "could be rotate or turn" in hand_in("z.ipynb", "cy", "turn", **{TEMPLATE["cells"][1]["id"]: "#"})[0]


def test_colabs_saved_widgets_do_not_reach_nbgrader(hand_in, tmp_path):
    saved = {"widgets": {"application/vnd.jupyter.widget-state+json": {"1a": {"model_name": "AnyModel"}}}}
    write(tmp_path / "inbox" / "ada.ipynb", {**SOURCES["a2_cover"], "metadata": saved})
    assert "ada/a2_cover" in hand_in("bo.ipynb")[1]
    assert "widgets" not in notebooks.read(tmp_path / "submitted/ada/a2_cover/a2_cover.ipynb")["metadata"]


def test_no_file_is_passed_over_in_silence(hand_in, tmp_path):
    write(tmp_path / "inbox" / "lesson.ipynb", {"cells": []})
    write(
        tmp_path / "inbox" / "odd.ipynb", {"cells": [{"cell_type": "code", "source": "", "metadata": {"nbgrader": 1}}]}
    )
    (tmp_path / "inbox" / "a2_cover.py").write_text("cover = None")
    problems, _ = hand_in("__MACOSX/x.ipynb")
    assert [line.rpartition("inbox/")[2][:26] for line in problems.splitlines()] == [
        "a2_cover.py is not a noteb",
        "lesson.ipynb has the cells",
        "odd.ipynb is not a noteboo",
    ]


def test_a_name_after_the_assignments_counts_once_the_student_is_known(deliver):
    assert deliver({"a2_cover-bo.ipynb": work()}, enrolled={"bo"}) == ("", ["bo/a2_cover"])


def test_different_names_stay_different_students(deliver):
    names = ["अनिल", "अनील", "สมชาย", "สมช่าย", "José", "Jose", "x" * 70 + "a", "x" * 70 + "b"]
    problems, filed = deliver({f"{n}.ipynb": work(name) for n, name in enumerate([*names, "Jose\u0301"])})
    assert len(filed) == len(names) - 1 and "are all josé's a2_cover" in problems


def test_a_folder_of_several_students_is_not_a_student(deliver):
    files = {"physics/fay_a2_cover.ipynb": work(), "physics/x.ipynb": work("gus")}
    files |= {f"maths/{name}/a2_cover.ipynb": work() for name in ("hal", "ivy")}
    assert deliver(files) == ("", [f"{name}/a2_cover" for name in ("fay", "gus", "hal", "ivy")])


@pytest.mark.parametrize(
    ("file", "signed", "message"),
    [
        ("physics/fay_a2_cover.ipynb", "Fay", "is named for fay, but lies in a folder named for physics"),
        ("physics/fay_a2_cover.ipynb", "", "is named for fay, but lies in a folder named for physics"),
        ("physics/fay/a2_cover.ipynb", "", "could be the work of physics or fay"),
        ("bo_a2_cover.ipynb", "Ada", "is named for bo, but its `student` cell says ada"),
        ("Cover_it_ada_attempt_2026-09-15-06-45-50_x.ipynb", "", "where the username starts"),
    ],
)
def test_nothing_is_filed_under_a_guess(deliver, file, signed, message):
    problems, filed = deliver({file: work(signed)}, enrolled={"bo"})
    assert message in problems and not filed


def test_rival_versions_are_left_to_the_instructor(hand_in, tmp_path):
    assert hand_in("cy.ipynb", cover="first")[0] == hand_in("cy (1).ipynb", cover="first")[0] == ""
    assert "are all cy's a2_cover" in hand_in("cy (2).ipynb", cover="other")[0]
    assert filed_answer(tmp_path, "cy") == "first"


def test_canvas_downloads_give_each_students_latest_upload(deliver, tmp_path):
    first = {"leeann_7_100_a2.ipynb": work(cover="old"), "leeann_8_101_a2.ipynb": work(), "leeann_8_102_a2.pdf": "%PDF"}
    second = {"leeann_LATE_7_205_a2-1.ipynb": work(cover="new"), "noamy_9_text.html": "<p>Sorry</p>"}
    problems, filed = deliver({"submissions.zip": zipped(first), "submissions (1).zip": zipped(second)})
    assert filed == ["leeann-7/a2_cover", "leeann-8/a2_cover"] and filed_answer(tmp_path, "leeann-7") == "new"
    assert len(problems.splitlines()) == 1 and "noamy_9_text.html is not a notebook" in problems
    assert deliver({}, "inbox/submissions.zip")[0] == "" and filed_answer(tmp_path, "leeann-7") == "new"
    both = {"ray_5_1_a.ipynb": work(cover="a"), "ray_5_2_b.ipynb": work(cover="b")}
    assert "are all ray-5's" in deliver({"both.zip": zipped(both)}, "inbox/both.zip")[0]


def test_a_blackboard_download_gives_the_last_attempt(deliver, tmp_path):
    files = {}
    for day, answer in (("16", "second"), ("15", "first")):
        stem = f"Cover_it_ada_l_attempt_2026-09-{day}-06-45-50"
        files[f"{stem}.txt"] = "Name: Ada Lovelace (ada_l)\r\nAssignment: Cover_it\r\n"
        files[f"{stem}_work.zip"] = zipped({"work/a2_cover.ipynb": work(cover=answer), "__MACOSX/._a2": "x"})
    assert deliver({"gradebook_GPU101_Cover_it_2026-09-20-10-00-00.zip": zipped(files)}) == ("", ["ada_l/a2_cover"])
    assert filed_answer(tmp_path, "ada_l") == "second"


def test_moodles_namesakes_never_replace_each_other(deliver, tmp_path):
    one, other = ({f"Ann Lee_{n}_assignsubmission_file/a2.ipynb": work(cover=f"by {n}")} for n in (11, 12))
    problems, filed = deliver({"both.zip": zipped(one | other)}, "inbox/both.zip")
    assert "different students named ann-lee" in problems and not filed
    assert deliver({"one.zip": zipped(one)}, "inbox/one.zip")[0] == ""
    assert "another ann-lee" in deliver({"other.zip": zipped(other)}, "inbox/other.zip")[0]
    assert filed_answer(tmp_path, "ann-lee") == "by 11"


def test_awkward_archives_are_read_or_reported(deliver, tmp_path):
    unflagged = zipped({"XXXXX/a2.ipynb": work()}).replace(b"XXXXX", "josé".encode())
    files = {"submissions.zip": unflagged, "bo.zip": zipped({"../../a2.ipynb": work()}), "cut.zip": unflagged[:99]}
    problems, filed = deliver(files | {"huge.zip": zipped({"cy.ipynb": " " * (65 << 20)})})
    assert filed == ["bo/a2_cover", "josé/a2_cover"] and not list(tmp_path.rglob("a2.ipynb"))
    assert "cut.zip is not a zip archive" in problems and "cy.ipynb is larger than 64 MB" in problems


def test_a_borrowed_name_is_noted(deliver, tmp_path):
    assert deliver({"ada/x.ipynb": work("Ada"), "bo/x.ipynb": work("ada ")}) == ("", ["ada/a2_cover", "bo/a2_cover"])
    with open_course(tmp_path) as course:
        collect(course, tmp_path / "inbox")
    assert course.notes == ["In a2_cover, ada and bo typed the same name, 'ada'."]


def test_a_notebook_without_metadata_is_known_by_its_text(deliver):
    cells = [{"cell_type": cell["cell_type"], "source": cell["source"]} for cell in work("ada")["cells"]]
    assert deliver({"x.ipynb": {"cells": cells}}) == ("", ["ada/a2_cover"])
