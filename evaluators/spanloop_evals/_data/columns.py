"""The names that people and other tools give to the same column, for files of cases and of labels alike."""

from __future__ import annotations

import re
import unicodedata

# In each, an earlier name is preferred to a later one.
QUESTION_COLUMNS = ("question", "query", "prompt", "user_input", "questions", "queries", "prompts", "problem")
REFERENCE_COLUMNS = (
    "expected_answer",
    "reference",  # Ragas
    "expected_output",  # DeepEval, Langfuse
    "reference_answer",
    "ground_truth",
    "target",  # Inspect
    "ideal",  # OpenAI Evals
    "reference_output",
    "reference_outputs",
    "ground_truths",
    "expected_answers",
    "expected_response",
    "expected_result",
    "correct_answer",
    "correct_label",
    "gold_answer",
)
# Beside a label, one of these is what was judged. In a dataset that has no better reference, it is the reference.
ANSWER_COLUMNS = ("answer", "answers", "output", "outputs")
# These are what an agent gave, and never a reference.
RESPONSE_COLUMNS = ("response", "actual_output")
DOCUMENT_COLUMNS = ("contexts", "documents", "retrieved", "retrieved_contexts", "retrieval_context")


def column_key(name: str) -> str:
    """Return what a header means, however it is typed.

    "Expected Answer" and "expectedAnswer" are both "expected_answer".
    """
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", unicodedata.normalize("NFKC", name).strip())
    return re.sub(r"[\s_-]+", "_", text).casefold()
