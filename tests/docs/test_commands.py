"""The command lines of the manual and of the help parse. None is run."""

import re
import shlex
import subprocess
import sys
from contextlib import suppress

import click
import pytest
from click.exceptions import NoArgsIsHelpError

from modeltap.cli import modeltap
from tests.docs.manual import PAGES, find_code_spans, find_fences, get_page_id
from tools.generate_reference import walk_commands

INVOCATION = re.compile(r"(?:^\s*(?:\$ )?(?:\w+=\S+ )*|\| |-- )modeltap (?![A-Z])([^|#\n]*)", re.M)
SIGNED_LINE = "modeltap board report 1"  # a signature prefix, not a command
SLOW_IMPORTS = "aiohttp", "anthropic", "grpc", "numpy", "openai", "opentelemetry", "rich", "yaml"


def parse_command(words, command=modeltap):
    with click.Context(command) as context:
        rest = click.Command.parse_args(command, context, words)
    if isinstance(command, click.Group) and rest:
        _, subcommand, rest = command.resolve_command(context, rest)
        parse_command(rest, subcommand)


COMMANDS = {"modeltap": modeltap} | dict(walk_commands(modeltap, "modeltap "))


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_documented_commands_parse(page):
    for fence in find_fences(page, "sh", "console"):
        text = fence.content.partition("\n")[0] if fence.info == "console" else fence.content
        for line in INVOCATION.findall(text):
            parse_command(shlex.split(re.sub(r"\[(--[^]]*)\]", r"\1", line)))
    for span in find_code_spans(page):
        if span.startswith("modeltap ") and span != SIGNED_LINE:
            # An inline command may omit its required arguments.
            with suppress(click.MissingParameter, click.BadOptionUsage, NoArgsIsHelpError):
                parse_command(shlex.split(span)[1:])


@pytest.mark.parametrize("line", ["sevre", "serve --prot 1", "canary dif a b", "canary diff a"])
def test_invalid_command_raises_usage_error(line):
    with pytest.raises(click.UsageError):
        parse_command(line.split())


def test_documented_flags_exist():
    flags = {flag for c in COMMANDS.values() for p in c.params for flag in p.opts}
    documented = {
        re.split("[ /]", span)[0]
        for page in PAGES
        for span in find_code_spans(page)
        if span.startswith("--")
    }
    assert documented - flags <= {"--calls", "--seed", "--litellm", "--help"}


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_an_example_that_parses(name):
    example = COMMANDS[name].help.partition("\b")[2]
    assert name in example
    for line in INVOCATION.findall(example):
        parse_command(shlex.split(line))


def test_help_puts_the_optional_parts_last():
    for name, optional in (
        ("modeltap", "canary guard board"),
        ("modeltap serve", "--canary --board"),
    ):
        text = COMMANDS[name].get_help(click.Context(COMMANDS[name]))
        first, _, last = text.partition("Optional parts:")
        assert all(word in last and word not in first for word in optional.split())


def test_cli_import_skips_slow_modules():
    script = f"import sys, modeltap.cli; print(*sys.modules.keys() & {set(SLOW_IMPORTS)})"
    assert subprocess.check_output([sys.executable, "-c", script]).split() == []
