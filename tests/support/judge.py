"""A scripted judge and correction model. The default score is 1.

with ScriptedJudge() as judge:
    judge.scores["drift"] = 0.6                      # for every answer
    judge.set_scores_for("roadmap", drift=0.2)       # for answers that contain this text
    judge.corrections[2] = "Back to your invoice."   # by layer
    judge.delays["hallucination"] = 30               # by check or layer, in seconds
    judge.outage = Fault(503)
    guard = Guard(judge.build_settings())

A score is a number from 0 to 1, a tuple of them (relevance and trajectory, or one for each judged
rule), any reply of `Llm`, or a function from a `Question` to one of those.
"""

import json
import re
import threading
from dataclasses import dataclass

from modeltap.config.guard import JudgeSettings
from modeltap.guard import prompts
from tests.support.llm import MockLlm, RecordedRequest

UNPARSEABLE_REPLY = "Looks fine to me!"


@dataclass
class Question:
    kind: str | int  # a check's name, or a layer
    record: dict  # the conversation excerpt in the prompt
    request: RecordedRequest

    @property
    def answer(self):
        """The text under review. It is empty for layer 2."""
        return self.record.get("answer", {}).get("text", "")


class ScriptedJudge(MockLlm):
    def __init__(self):
        super().__init__(answer=self._build_reply)
        self._closing = threading.Event()
        self.reset()

    def reset(self):
        self.scores, self.delays, self.outage = {}, {}, None
        self.corrections = {
            layer: f"Corrected in layer {layer}." for layer in prompts.LAYER_INSTRUCTIONS
        }
        self.questions, self.requests, self._overrides = [], [], []

    def __exit__(self, *_):
        self._closing.set()
        super().__exit__()

    def build_settings(self, api="openai", **overrides):
        models = {"model": "judge", "repair_model": "repairer", "answer_model": "writer"}
        return JudgeSettings(api=api, endpoint=self.get_endpoint(api), **models | overrides)

    def set_scores_for(self, text, **scores):
        """Override `scores` for answers that contain `text`. Later overrides take precedence."""
        self._overrides.insert(0, (text, scores))

    def get_questions(self, kind):
        return [question for question in self.questions if question.kind == kind]

    @property
    def layers(self):
        return [
            question.kind
            for question in self.questions
            if question.kind in prompts.LAYER_INSTRUCTIONS
        ]

    def _build_reply(self, request):
        line, instructions = request.prompt.split("\n", 1)
        kinds = prompts.QUESTIONS | prompts.LAYER_INSTRUCTIONS
        kind = next(kind for kind, start in kinds.items() if instructions.startswith(start))
        question = Question(kind, json.loads(line), request)
        self.questions.append(question)
        self._closing.wait(self.delays.get(kind, 0))
        reply = self.outage or self._get_scripted_reply(question)
        reply = reply(question) if callable(reply) else reply
        if not isinstance(reply, int | float | tuple):
            return reply
        names = re.findall(r'"(\w+)": <0 to 10>', instructions)
        scores = reply if isinstance(reply, tuple) else [reply] * len(names)
        tenths = {name: round(score * 10, 3) for name, score in zip(names, scores, strict=True)}
        return json.dumps({"reason": f"scripted {kind}", **tenths})

    def _get_scripted_reply(self, question):
        if question.kind in prompts.LAYER_INSTRUCTIONS:
            return self.corrections[question.kind]
        calls = json.dumps(question.record["answer"].get("tool_calls", ""))
        for text, scores in self._overrides:
            if question.kind in scores and (text in question.answer or text in calls):
                return scores[question.kind]
        return self.scores.get(question.kind, 1)
