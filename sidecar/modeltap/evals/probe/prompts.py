"""The candidate prompts: short and open-ended, so that several first tokens are plausible."""

WORDS = """
    amber anchor apple autumn basket bridge candle canyon castle cello cloud copper coral desert
    dragon engine falcon feather forest garden glacier hammer harbor honey island jungle kettle
    ladder lantern lemon marble meadow mirror needle ocean orbit otter pepper piano planet puzzle
    rabbit river rocket saddle shadow silver spider spring storm sugar temple thunder tiger tunnel
    valley velvet violet window winter
""".split()  # noqa: SIM905
TEMPLATES = "{0}", "{0} {1}", "{0} or {1}? One word.", "Continue: {0}, {1},"

CANDIDATE_PROMPTS = tuple(
    template.format(word, WORDS[(index * 7 + 13) % len(WORDS)])
    for index, word in enumerate(WORDS)
    for template in TEMPLATES
)
