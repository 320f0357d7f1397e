from modeltap.guard import Answer, Conversation, ToolCall, Turn


def build_conversation(*texts, system="Help with billing.", **options):
    """Alternate `texts` between the user and the assistant, starting with the user."""
    turns = [Turn(role=("user", "assistant")[i % 2], text=text) for i, text in enumerate(texts)]
    return Conversation(system=system, turns=tuple(turns), **options)


def build_tool_history(*steps):
    """Each step is a (tool name, result) pair, or None for a user turn."""
    turns = [Turn(role="user", text="Go")]
    for step in steps:
        if step:
            call = ToolCall(step[0], '{"a": 1, "b": 2}')
            turns += [Turn(role="assistant", tool_calls=(call,)), Turn(role="tool", text=step[1])]
        else:
            turns += [Turn(role="assistant", text="Not yet."), Turn(role="user", text="And now?")]
    return Conversation(turns=tuple(turns))


def build_tool_answer(name, arguments='{"b":2,"a":1}'):
    return Answer(tool_calls=[ToolCall(name, arguments)])


def get_check(verdict, name):
    return next(check for check in verdict.checks if check.name == name)


SINGLE_TURN = build_conversation("What do I owe?")
MULTI_TURN = build_conversation("Hi", "Hello", "What do I owe?", documents=("The bill is $5.",))
ANSWER = Answer(text="You owe $5.")
