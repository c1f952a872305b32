"""The process in which isl runs, so that it can be stopped. It is a script, and imports nothing of xlaviz.

Each line of input is `[seconds, set, sets to subtract, whether the point must be the least]`, and each line of output
is a point of what is left, or null.
"""

import json
import signal
import sys

import islpy


def point_of(whole: str, without: list[str], least: bool) -> list[int] | None:
    left = islpy.Set(whole)
    for part in without:
        left = left.subtract(islpy.Set(part))
    if left.is_empty():
        return None
    point, kind = (left.lexmin() if least else left).sample_point(), islpy.dim_type.set
    return [int(point.get_coordinate_val(kind, n).to_str()) for n in range(left.dim(kind))]


if __name__ == "__main__":
    for line in sys.stdin:
        seconds, *question = json.loads(line)
        signal.alarm(int(seconds) + 2)  # Ends this process even if its parent is killed meanwhile.
        print(json.dumps(point_of(*question)), flush=True)
        signal.alarm(0)
