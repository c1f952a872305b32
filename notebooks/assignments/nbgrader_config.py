"""nbgrader's settings. `xlaviz course create` puts this file at the top of the course folder."""

import os
from pathlib import Path

c = get_config()  # noqa: F821

c.CourseDirectory.course_id = "xlaviz"
c.CourseDirectory.root = str(Path(__file__).resolve().parent)

# A cell that runs for longer is interrupted, and the cells after it are still run.
c.Execute.timeout = 30
# A test cell that a student has deleted is put back.
c.OverwriteCells.add_missing_cells = True

# Kernels inherit this, so that views are pictures and feedback pages need no Python behind them.
os.environ["XLAVIZ_WIDGETS"] = "0"
