"""The `guarded` decorator, which applies the guard to a Python function without the proxy."""

import asyncio
import functools
import inspect
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Literal, overload

import msgspec

from modeltap.config.guard import Budget, JudgeSettings, Policy
from modeltap.guard import arguments, outputs
from modeltap.guard.correction import must_withhold
from modeltap.guard.guard import Guard
from modeltap.records import Answer
from modeltap.records.guard import Action, Check, Conversation, Outcome


@dataclass(frozen=True)
class Guarded[T]:
    output: T | None  # None if the answer was blocked
    confidence: float | None
    action: Action | Literal["unchecked"]
    checks: tuple[Check, ...]
    corrected: bool = False


class guarded:  # noqa: N801 - it is used as a decorator
    """Check what a function returns, and correct it if the policy's mode is `enforce`.

    The function returns text, an `Answer` or a JSON-serialisable value. `conversation` is called
    with the function's arguments. Functions that share one `guarded` share its budget.
    """

    def __init__(
        self,
        judge: JudgeSettings,
        policy: Policy | None = None,
        *,
        budget: Budget | None = None,
        conversation: Callable[..., Conversation] | None = None,
    ) -> None:
        self._judge, self._policy, self._budget = judge, policy or Policy(), budget
        self._conversation = conversation
        self._lock = threading.Lock()
        self._worker: _Worker | None = None

    @overload
    def __call__[**P, T](  # type: ignore[overload-overlap]
        self, function: Callable[P, Coroutine[Any, Any, T]]
    ) -> Callable[P, Coroutine[Any, Any, Guarded[T]]]: ...

    @overload
    def __call__[**P, T](self, function: Callable[P, T]) -> Callable[P, Guarded[T]]: ...

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("a generator cannot be guarded: return the complete answer")
        signature = inspect.signature(function)

        # Runs before `function`, which may append its answer to the history argument.
        def prepare_review(args: Any, kwargs: Any) -> Callable[[Any], Future[Guarded[Any]]]:
            if self._conversation:
                conversation = self._conversation(*args, **kwargs)
            else:
                conversation = arguments.extract_conversation(
                    _bind_arguments(signature, args, kwargs)
                )
            return functools.partial(self._get_worker().submit_review, self._policy, conversation)

        @functools.wraps(function)
        def sync_wrapper(*args: Any, **kwargs: Any) -> Guarded[Any]:
            review = prepare_review(args, kwargs)
            return review(function(*args, **kwargs)).result()

        @functools.wraps(function)
        async def async_wrapper(*args: Any, **kwargs: Any) -> Guarded[Any]:
            review = prepare_review(args, kwargs)
            return await asyncio.wrap_future(review(await function(*args, **kwargs)))

        return async_wrapper if inspect.iscoroutinefunction(function) else sync_wrapper

    def _get_worker(self) -> _Worker:
        with self._lock:
            if not self._worker or self._worker.pid != os.getpid():  # threads do not survive a fork
                self._worker = _Worker(Guard(self._judge, self._budget))
            return self._worker


class _Worker:
    """Runs a guard on a dedicated event loop, so that any thread or loop can submit to it."""

    def __init__(self, guard: Guard) -> None:
        self.pid, self._loop = os.getpid(), asyncio.new_event_loop()
        self._open_task = self._loop.create_task(guard.__aenter__())
        threading.Thread(target=self._loop.run_forever, name="modeltap-guard", daemon=True).start()

    def submit_review[T](
        self, policy: Policy, conversation: Conversation, output: T
    ) -> Future[Guarded[T]]:
        review = self._review_output(
            policy, conversation, output, outputs.convert_to_answer(output)
        )
        return asyncio.run_coroutine_threadsafe(review, self._loop)

    async def _review_output[T](
        self, policy: Policy, conversation: Conversation, output: T, answer: Answer
    ) -> Guarded[T]:
        guard = await asyncio.shield(self._open_task)
        if policy.mode == "observe":
            verdict = await guard.verify(policy, conversation, answer)
            return Guarded(output, verdict.confidence, verdict.action, verdict.checks)
        if not isinstance(output, str | Answer):
            conversation = msgspec.structs.replace(
                conversation,
                wants_json=True,
                schema=conversation.schema or outputs.infer_schema(output),
            )
        return _build_result(policy, output, await guard.enforce(policy, conversation, answer))


def _build_result(policy: Policy, output: Any, outcome: Outcome) -> Guarded[Any]:
    verdict, corrected = outcome.verdict, outcome.corrected
    if not outcome.answer:
        output = None
    elif corrected:
        try:
            output = outputs.convert_to_output(output, outcome.answer)
        except ValueError, TypeError, msgspec.MsgspecError:  # not convertible to the return type
            is_withheld = must_withhold(policy, outcome.original)
            action = "block" if is_withheld else "flag"
            verdict = msgspec.structs.replace(outcome.original, action=action)
            output, corrected = None if is_withheld else output, False
    return Guarded(output, verdict.confidence, verdict.action, verdict.checks, corrected)


def _bind_arguments(signature: inspect.Signature, args: Any, kwargs: Any) -> dict[str, Any]:
    bound = signature.bind(*args, **kwargs)
    named_arguments: dict[str, Any] = {}
    for name, value in bound.arguments.items():
        kind = signature.parameters[name].kind
        if kind is inspect.Parameter.VAR_POSITIONAL:
            named_arguments |= {f"{name}[{index}]": item for index, item in enumerate(value)}
        else:
            named_arguments |= value if kind is inspect.Parameter.VAR_KEYWORD else {name: value}
    return named_arguments
