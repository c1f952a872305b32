from xlaviz.hlo.rule_checks import UNDECLARED, plain

__all__ = ["UNDECLARED", "plain"]
