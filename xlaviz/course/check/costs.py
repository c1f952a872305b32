"""What a kernel costs. These count and model; none measures time, and none asks whether the kernel is right."""

import itertools

from xlaviz.check.costs.traffic import AccessCost
from xlaviz.check.tables import format_seconds
from xlaviz.course.check.kernels import as_kernel
from xlaviz.course.feedback import Feedback, Mistake, Picture
from xlaviz.program import Kernel
from xlaviz.schedule import hardware


def coalesced(answer: Kernel, hint: str = "", *, spare: int = 0) -> Feedback:
    """Check that no request to global memory touches more sectors than its bytes need, but for `spare` ones.

    Rows that do not start on a sector's edge need one to spare.
    """
    kernel = as_kernel(answer)
    for cost in kernel.report().global_:
        if (worst := cost.worst).cost > worst.least + spare:
            words = f"the {cost.name} in step {cost.step} takes {worst.cost} sectors a request, not {worst.least}"
            hint = hint or "In one request, which addresses do lanes 0, 1 and 2 ask for?"
            raise Mistake(f"{words} ({worst})", hint, _picture(kernel, cost))
    return Feedback("Every load and store is coalesced")


def conflict_free(answer: Kernel, hint: str = "") -> Feedback:
    """Check that no request to shared memory takes more passes than its width needs."""
    kernel = as_kernel(answer)
    for cost in kernel.report().shared:
        if (worst := cost.worst).cost > worst.least:
            words = f"the {cost.name} in step {cost.step} takes {worst.cost} passes, not {worst.least}"
            hint = hint or "A word's bank is its position modulo 32. How far apart are the words of these lanes?"
            raise Mistake(f"{words}{_clash(cost)} ({worst})", hint, _picture(kernel, cost))
    return Feedback("There are no bank conflicts")


def cheaper(answer: Kernel, than: Kernel, hint: str = "", *, by: float = 1.0) -> Feedback:
    """Check that a kernel's modelled time is below another's, divided by `by`. Both must be for one device."""
    kernel = as_kernel(answer)
    if kernel.device != than.device:
        raise Mistake(f"your kernel is for {kernel.device.name}, and it must be for {than.device.name}")
    ours, theirs = kernel.report().modelled_seconds, than.report().modelled_seconds / by
    times = f"your kernel's modelled time is {format_seconds(ours)}"
    if ours >= theirs:
        hint = hint or "Which row of `kernel.report()` has the lowest efficiency?"
        raise Mistake(f"{times}, and it must be under {format_seconds(theirs)}", hint, kernel.report().explore)
    return Feedback(f"{times}, against {format_seconds(theirs * by)}")


def _clash(cost: AccessCost) -> str:
    """Name the first two lanes that want different words of one bank."""
    lanes = [(lane, at // hardware.WORD) for lane, at in enumerate(cost.worst.addresses) if at is not None]
    for (a, first), (b, second) in itertools.combinations(lanes, 2):
        if first != second and first % hardware.BANKS == second % hardware.BANKS:
            return f": lanes {a} and {b} share bank {first % hardware.BANKS}"
    return ""


def _picture(kernel: Kernel, cost: AccessCost) -> Picture:
    worst = cost.worst
    thread = worst.warp * kernel.device.warp
    return lambda: kernel.explore(step=cost.step, block=worst.block, thread=thread, loops=dict(worst.loops))
