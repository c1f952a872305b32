"""Pieces of HLO text that several generators write."""


def braces(numbers):
    return "{" + ",".join(map(str, numbers)) + "}"


def argmax_reducer(dtype):
    """Return the computation `argmax`, in which the first of equal values wins."""
    return """argmax {
 a = T[] parameter(0)
 i = s32[] parameter(1)
 b = T[] parameter(2)
 j = s32[] parameter(3)
 more = pred[] compare(a, b), direction=GT
 tie = pred[] compare(a, b), direction=EQ
 earlier = pred[] compare(i, j), direction=LT
 first = pred[] and(tie, earlier)
 wins = pred[] or(more, first)
 value = T[] select(wins, a, b)
 place = s32[] select(wins, i, j)
 ROOT best = (T[], s32[]) tuple(value, place)
}""".replace("T[", f"{dtype}[")
