"""An evaluator of HLO in numpy. It shares no index arithmetic with the indexing maps, so each can check the other."""

from xlaviz.hlo.reference.interpreter import evaluate

__all__ = ["evaluate"]
