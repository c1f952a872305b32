"""Pieces of HLO text that several generators write."""


def braces(numbers):
    return "{" + ",".join(map(str, numbers)) + "}"


def argmax_reducer(dtype):
    """Return the computation `argmax`, in which NaN is the largest value and the first of equal values wins."""
    return """argmax {
 a = T[] parameter(0)
 i = s32[] parameter(1)
 b = T[] parameter(2)
 j = s32[] parameter(3)
 a_is_nan = pred[] compare(a, a), direction=NE
 b_is_nan = pred[] compare(b, b), direction=NE
 b_is_number = pred[] not(b_is_nan)
 only_a_is_nan = pred[] and(a_is_nan, b_is_number)
 both_are_nan = pred[] and(a_is_nan, b_is_nan)
 greater = pred[] compare(a, b), direction=GT
 equal = pred[] compare(a, b), direction=EQ
 more = pred[] or(greater, only_a_is_nan)
 tie = pred[] or(equal, both_are_nan)
 earlier = pred[] compare(i, j), direction=LT
 first = pred[] and(tie, earlier)
 wins = pred[] or(more, first)
 value = T[] select(wins, a, b)
 place = s32[] select(wins, i, j)
 ROOT best = (T[], s32[]) tuple(value, place)
}""".replace("T[", f"{dtype}[")
