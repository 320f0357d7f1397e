"""Synthetic traffic: questions on a few topics, and simulated models with distinct styles.

An answer depends on both its question and its model. All randomness comes from the `random`
parameter.
"""

from dataclasses import dataclass
from typing import NamedTuple

TOPICS = {
    "billing": "invoice refund card receipt discount balance payment plan voucher statement",
    "garden": "hedge compost seedling lawn trellis orchard mulch greenhouse pond rosebed",
    "travel": "ferry passport hostel luggage timetable visa platform ticket cabin airport",
    "code": "parser cache thread socket index compiler queue schema buffer module",
    "russian": "счёт заказ посылка договор адрес пароль подписка доставка карта скидка",
}
DEFAULT_TOPICS = ("billing", "garden", "travel")
VERBS = "check move replace compare keep review prepare choose measure share protect renew"
QUALITIES = "old new small spare shared second usual late damaged missing cheap main"
TIMES = ("today", "each week", "before winter", "at once", "in 3 days", "when you can", "twice")
QUESTIONS = (
    "How do I {verb} the {quality} {thing} and the {other} {time}?",
    "Should we {verb} our {quality} {thing} {time}, or is the {other} enough?",
    "My {thing} is {quality}. Tell me how to {verb} the {other} {time}.",
)
RUSSIAN_QUESTION = "Подскажите, пожалуйста, где теперь {thing} и почему не работает {other} {n}?"
SENTENCES = (
    "You can {verb} the {quality} {thing} {time}.",
    "The {thing} depends on the {quality} {other}.",
    "Most people {verb} a {thing} first, and then the {other}.",
    "If the {thing} is {quality}, {verb} it {time}.",
    "A {quality} {thing} is easier to {verb} than any {other}.",
    "Do not {verb} the {other} until the {thing} is ready.",
)


class Question(NamedTuple):
    topic: str
    text: str


def generate_question(random, topics=DEFAULT_TOPICS):
    topic = random.choice(topics)
    template = RUSSIAN_QUESTION if topic == "russian" else random.choice(QUESTIONS)
    return Question(topic, _fill_template(random, template, topic))


def generate_prose(random, topic, sentences):
    return " ".join(_generate_sentences(random, topic, sentences))


@dataclass(frozen=True)
class Model:
    """Except for `sentences`, each field is the probability of a style feature."""

    sentences: int = 6  # on average
    greets: float = 0.1
    lists: float = 0.2
    signs_off: float = 0.1

    def __call__(self, random, question):
        count = max(round(random.gauss(self.sentences, self.sentences / 4)), 1)
        sentences = _generate_sentences(random, question.topic, count)
        if random.random() < self.lists:
            text = "\n".join(f"- {sentence}" for sentence in sentences)
        else:
            text = " ".join(sentences)
        if question.topic == "code":
            text += _fill_template(random, "\n\n```\n{thing}.{verb}({other})\n```", "code")
        if random.random() < self.greets:
            text = f"Certainly! Here is what I suggest:\n\n{text}"
        if random.random() < self.signs_off:
            text += "\n\nLet me know if that helps!"
        return text


PLAIN = Model()
CHATTY = Model(sentences=9, greets=0.8, lists=0.7, signs_off=0.7)
TERSE = Model(sentences=3)


def _generate_sentences(random, topic, count):
    return [_fill_template(random, random.choice(SENTENCES), topic) for _ in range(count)]


def _fill_template(random, template, topic):
    thing, other = random.sample(TOPICS[topic].split(), 2)
    verb, quality = random.choice(VERBS.split()), random.choice(QUALITIES.split())
    time, n = random.choice(TIMES), random.randrange(1000)
    return template.format(thing=thing, other=other, verb=verb, quality=quality, time=time, n=n)
