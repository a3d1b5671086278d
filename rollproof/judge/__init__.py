"""The LLM judge that environments ask. Its calls never pass the recorder, so no token of theirs is trained."""

from rollproof.judge.judge import Judge, JudgeUnavailableError

__all__ = ["Judge", "JudgeUnavailableError"]
