"""The policies that choose fusions and emitters: "xla" follows XLA's rules, and "tuned" aims at the fastest code."""

from xlaviz.errors import ArgumentError, shown

POLICIES = ("xla", "tuned")


def require_policy(policy: object) -> None:
    if not isinstance(policy, str) or policy not in POLICIES:
        raise ArgumentError(f'policy={shown(policy)} is neither "tuned" nor "xla".')
