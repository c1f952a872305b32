"""The process in which isl runs, so that it can be stopped. It is a script, and loads none of the layers."""

import islpy

from xlaviz.workers import serve

SET = islpy.dim_type.set


def any_point(points: islpy.Set) -> list[int] | None:
    point = points.sample_point()
    return None if point.is_void() else [int(point.get_coordinate_val(SET, n).to_str()) for n in range(points.dim(SET))]


def point_of(whole: str, without: list[str], least: bool) -> list[int] | None:
    """Find the least point by bisection: isl's `lexmin` and `dim_min_val` both fail on some sets with existentials."""
    left = islpy.Set(whole)
    for part in without:
        left = left.subtract(islpy.Set(part))
    if (point := any_point(left)) is None or not least:
        return point
    for n in range(len(point)):
        step = 1
        while step:
            lower = any_point(left.upper_bound_val(SET, n, islpy.Val(str(point[n] - step))))
            point, step = (point, step // 2) if lower is None else (lower, step * 2)
        left = left.fix_val(SET, n, islpy.Val(str(point[n])))
    return point


if __name__ == "__main__":
    serve(point_of)
