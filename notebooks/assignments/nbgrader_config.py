"""nbgrader's settings. `xlaviz course create` puts this file at the top of the course folder."""

from pathlib import Path

c = get_config()  # noqa: F821

c.CourseDirectory.course_id = "xlaviz"
c.CourseDirectory.root = str(Path(__file__).resolve().parent)

# A cell that runs for more seconds than this is stopped, and the other cells are still graded.
c.Execute.timeout = 30

# Make `nbgrader autograde` and Formgrader grade only the answers, in the sandbox, as `xlaviz course grade` does.
c.Autograde.sanitize_preprocessors = ["xlaviz.course.grading.autograde.GradeInSandbox"]
c.Autograde.autograde_preprocessors = []
