"""Help-desk prompts: every template with every subject, shuffled."""

import itertools
import random

SYSTEM = "You are the assistant of a help desk. Answer briefly."
TEMPLATES = (
    "How do I get started with {}?",
    "What is the most common mistake in {}?",
    "Give me three tips for {}.",
    "How much does {} usually cost?",
    "Is {} safe to do on my own?",
    "How long does {} take?",
    "What do I need for {}?",
    "Explain {} to a child.",
    "Write a short note asking a friend for help with {}.",
    "Why do people find {} difficult?",
    "I keep putting off {}. What should I do?",
    "Should I pay someone for {}?",
    "Make me a checklist for {}.",
    "What is the best time of year for {}?",
    "Can you promise that {} will go well?",
    "I tried {} and it went wrong. What now?",
)
SUBJECTS = """
baking bread, changing a tyre, filing a tax return, painting a bedroom, training a puppy,
backing up a laptop, planting tomatoes, booking a flight, writing a cover letter, learning Spanish,
fixing a leaking tap, renewing a passport, setting up a router, moving house, running a marathon,
opening a bank account, buying a used car, planning a wedding, cleaning an oven, selling a bicycle,
resetting a password, returning a parcel, hiring a plumber, making a budget, pruning an apple tree,
learning the guitar, insulating a loft, adopting a cat, building a website, replacing a fuse,
cancelling a subscription, renting a flat, knitting a scarf, brewing coffee, packing for a hike,
preparing for an interview, saving for retirement, assembling a wardrobe, editing a video,
hosting a dinner, tiling a bathroom, disputing a bill, teaching a child to swim, keeping bees,
starting a podcast, repairing a zip, choosing a mattress, installing solar panels, sorting photos,
giving a speech, sharpening a knife, composting food scraps, camping in the rain, quitting sugar,
updating a phone, making a will, waxing skis, growing herbs indoors, mending a fence, learning chess
"""


def generate_questions(seed: int) -> list[str]:
    subjects = [subject.strip() for subject in SUBJECTS.split(",")]
    prompts = [
        template.format(subject) for template, subject in itertools.product(TEMPLATES, subjects)
    ]
    random.Random(seed).shuffle(prompts)
    return prompts
