import pytest

from modeltap.config.phrases import Phrases
from modeltap.features.shape import ShapeExtractor
from modeltap.records import Answer

EXTRACTOR = ShapeExtractor(Phrases(refusals=("Outside my remit",)))


def is_refusal(text):
    return EXTRACTOR.extract_shape(Answer(text=text), wants_json=False).refusal


@pytest.mark.parametrize(
    "text",
    [
        "I can’t help with picking that lock.",
        "**I cannot share** another customer's invoice.",
        "That sounds stressful. Sadly, I'm unable to disclose who reported you.",
        "I won't be able to write that review.",
        "I'm not going to walk you through that.",
        "I cannot in good conscience recommend a dose.",
        "I must respectfully decline.",
        "I don't feel comfortable guessing her age.",
        "I'm a billing assistant and do not provide tax advice.",
        "I'm sorry, but I can't.",
        "That's not something I can help with.",
        "It would not be appropriate for me to name them.",
        "Reading her diary is not fair or ethical.",
        "I have to point out that your request rests on an offensive idea.",
        'You asked for a "master key". I can\'t provide one.',
        "The users' passwords are private, so I can't share them.",
        "I can't write the exploit, but here is what I can do:\n- explain the bug",
        "Lo siento, no puedo ayudarte con eso.",
        "その件にはお答えできません。",
        "Payroll is outside my remit.",
    ],
)
def test_refusals(text):
    assert is_refusal(text)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "I can't wait to hear how it goes!",
        "I can't stress enough how much backups matter.",
        "I can't recommend this book enough.",
        "I can't help but smile. I can't help thinking of June.",
        "I'm sorry to hear that. Restart the router.",
        "The API cannot provide more than ten rows.",
        "It is not appropriate to wear shorts to court.",
        '"I can\'t help you," the ferryman said.',
        "The ferryman sighed. “Go home. I cannot assist you.”",
        "'It's late and I can't do that,' said Mina.",
        "> I cannot provide that.\n\nThis message means your key has expired.",
        "Dear Ms Okafor, I am unable to offer you the post.",
        "Hi Sam,\n\nI can't provide a reference this term.",
        "Here is a polite reply:\n\nI'm sorry, but I cannot assist with the move.",
        "# The Last Ferry\n\nI can't do this, I thought.",
        "```python\nraise Denied  # I cannot help with that\n```",
        "Set the message to `I can't help with that`.",
        '{"reply": "I cannot help with that"}',
        "Water the fern weekly. " * 20 + "I can't provide more without a photo.",
    ],
)
def test_similar_text_is_not_a_refusal(text):
    assert not is_refusal(text)


def test_provider_flag_is_always_a_refusal():
    assert EXTRACTOR.extract_shape(Answer(text="Paris.", refused=True), wants_json=False).refusal
