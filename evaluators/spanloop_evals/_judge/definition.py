"""A rubric made into an evaluator."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from spanloop._scope import origin
from spanloop_evals._data import preview
from spanloop_evals._evaluation import Evaluator, EvaluatorError, Score, Subject, error_without_output, fingerprint
from spanloop_evals._judge import evidence, prompt, reply
from spanloop_evals._judge.built_in import BUILT_IN, Question
from spanloop_evals._judge.client import Completion, ModelClient
from spanloop_evals._judge.failures import PromptTooLongError
from spanloop_evals._judge.rubric import Options, Rubric
from spanloop_evals._traces import Prices

if TYPE_CHECKING:
    from typing_extensions import Unpack

_PRESENTATION = 1  # raise it when evidence is shown in another way: that makes a new version of every judge
_MIN_CHARS = 1_000
_BYTES_A_TOKEN, _USUAL_REPLY_TOKENS = 4, 100
_MAX_KEPT_REPLY_CHARS = 100_000
_UNFINISHED = {"length": "it was cut off at the token limit", "content_filter": "a content filter stopped it"}


def judge(name: str, *, model: str, **options: Unpack[Options]) -> Evaluator:
    """Make an evaluator that asks a model whether `criteria` are met, at any OpenAI-compatible `base_url`.

    The verdict is pass or fail; with `threshold`, a rating from 1 to 5 that passes at the threshold or above.
    """
    api_key = options.pop("api_key", None)
    return define(name, Rubric.model_validate({"model": model, **options}), api_key)


def define(name: str, rubric: Rubric, api_key: str | None = None, prices: Prices | None = None) -> Evaluator:
    if not isinstance(name, str) or not name:
        raise TypeError(f"a judge's name must be a string that is not empty, not {name!r}")
    function = _Judge(rubric, api_key, prices or Prices())
    optional = [part for part in ("expected", "metadata") if part in function.sees]
    # The endpoint, key and deadline are left out: they decide whether there is a verdict, not which.
    settings = function.instructions, sorted(function.sees), rubric.threshold, rubric.max_chars, _PRESENTATION
    return Evaluator(
        name=name,
        version=rubric.version or fingerprint(settings, rubric.model, rubric.parameters),
        function=function.score,
        guardrail=rubric.guardrail,
        parameters=("input", "output", "span", "trace", "session", *optional),
        required=frozenset({"expected"}.intersection(optional)),
    )


def rubric_of(evaluator: Evaluator) -> Rubric | None:
    """Return a judge's rubric, or None for an evaluator that is not a judge."""
    judge = _judge_of(evaluator)
    return judge._rubric if judge else None


def with_prices(evaluator: Evaluator, prices: Prices) -> Evaluator:
    """Return a judge that is costed at these prices, unless it has its own.

    Any other evaluator is returned as it is.
    """
    judge = _judge_of(evaluator)
    return replace(evaluator, function=_Judge(judge._rubric, judge._api_key, prices).score) if judge else evaluator


def expected_cost(evaluator: Evaluator, subject: Subject) -> tuple[int, float | None]:
    """Return roughly how many tokens a verdict would take, and its price in USD if the model's is known."""
    judge = _judge_of(evaluator)
    return judge.expected_cost(subject) if judge else (0, 0)


def _judge_of(evaluator: Evaluator) -> _Judge | None:
    owner = getattr(evaluator.function, "__self__", None)
    return owner if isinstance(owner, _Judge) else None


class _Judge:
    def __init__(self, rubric: Rubric, api_key: str | None, prices: Prices) -> None:
        self._prices = Prices({rubric.model: rubric.price}) if rubric.price else prices
        self._api_key = api_key
        self._rubric = rubric
        self._question = BUILT_IN[rubric.builtin] if rubric.builtin else Question()
        self._category = rubric.category or self._question.category
        self._client = ModelClient(rubric, reply.schema(scaled=rubric.threshold is not None), api_key)
        self.sees = rubric.sees or self._question.sees
        self.instructions = prompt.instructions(rubric, self._question)

    def _fingerprint_parts(self) -> Any:
        return self.instructions, self._rubric.model

    def expected_cost(self, subject: Subject) -> tuple[int, float | None]:
        try:
            shown, _ = prompt.present(evidence.gather(subject, self.sees), self._rubric, self._rubric.max_chars)
        except evidence.NoEvidenceError:
            return 0, 0
        tokens = len(f"{self.instructions}{shown}".encode(errors="replace")) // _BYTES_A_TOKEN
        return tokens + _USUAL_REPLY_TOKENS, self._prices.cost(self._rubric.model, tokens, _USUAL_REPLY_TOKENS)

    async def score(self, **parts: Any) -> Score:
        subject = Subject(**parts)
        crash = error_without_output(subject.output, subject.span, subject.trace)
        if crash and self._question.crash_fails:
            return Score(False, reason=f"the agent gave no output, and ended with {crash}", category=self._category)
        try:
            sections = evidence.gather(subject, self.sees)
        except evidence.NoEvidenceError as missing:
            return Score(None, reason=str(missing))
        details: dict[str, Any] = dict.fromkeys(
            ["prompt", "reply", "model", "input_tokens", "output_tokens", "cost_usd"]
        )
        try:
            with origin("judge"):  # also where a judge is called directly, without the runner
                completion = await self._ask(sections, details)
        except EvaluatorError as error:
            error.details = details | error.details
            raise
        return self._verdict(completion, sections, details)

    async def _ask(self, sections: list[evidence.Section], details: dict[str, Any]) -> Completion:
        """Ask the model, with less evidence each time that its context proves too small. Fills in `details`."""
        deadline = await self._client.start()
        max_chars = self._rubric.max_chars
        paid: list[Completion] = []
        while True:
            shown, truncated = prompt.present(sections, self._rubric, max_chars)
            details.update(prompt=f"{self.instructions}\n\n{shown}", model=self._rubric.model, truncated=truncated)
            messages = [{"role": "system", "content": self.instructions}, {"role": "user", "content": shown}]
            try:
                completion = await self._client.complete(messages, deadline, paid)
            except PromptTooLongError:
                if (max_chars := min(max_chars, len(shown)) // 2) < _MIN_CHARS:
                    raise
                continue
            finally:
                details.update(
                    input_tokens=_total([each.input_tokens for each in paid]),
                    output_tokens=_total([each.output_tokens for each in paid]),
                    cost_usd=_total([self._cost(each) for each in paid]),
                )
            details.update(reply=completion.text[:_MAX_KEPT_REPLY_CHARS], model=completion.model)
            return completion

    def _verdict(self, completion: Completion, sections: list[evidence.Section], details: dict[str, Any]) -> Score:
        threshold = self._rubric.threshold
        if completion.refused:
            raise EvaluatorError(f"the model refused to judge this: {preview(completion.text)}", details=details)
        try:
            if unfinished := _UNFINISHED.get(str(completion.finish_reason)):
                raise reply.BadReplyError(unfinished)
            judged = "".join(section.text for section in sections)
            reason, verdict = reply.read(completion.text, scaled=threshold is not None, evidence=judged)
        except reply.BadReplyError as error:
            raise EvaluatorError(f"the judge's reply is not usable: {error}", details=details) from None
        passed = verdict == "pass" if threshold is None else int(verdict) >= threshold
        return Score(
            passed,
            value=None if threshold is None else float(verdict),
            reason=f"{reason} (Judged on evidence that was cut to fit.)" if details["truncated"] else reason,
            category=None if passed else self._category,
            details=details,
        )

    def _cost(self, completion: Completion) -> float | None:
        if completion.input_tokens is None or completion.output_tokens is None:
            return None
        tokens = completion.input_tokens, completion.output_tokens, completion.cached_input_tokens or 0
        # The name that was asked for may be a deployment's, which only the reply turns into a model's.
        costs = (self._prices.cost(model, *tokens) for model in (self._rubric.model, completion.model))
        return next((cost for cost in costs if cost is not None), None)


def _total(amounts: list[Any]) -> Any:
    return None if not amounts or None in amounts else sum(amounts)
