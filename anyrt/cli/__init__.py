"""The `anyrt` command: parse, call, print."""

import os
import pkgutil
import sys
from typing import Any

import click

from anyrt import __version__
from anyrt.protocol.errors import AnyrtError, os_problem

# Name to (`module:attribute`, help). A module is imported only when its command is used.
COMMANDS = {
    "serve": ("serve:serve", "Run the daemon."),
    "init": ("init:command", "Choose a model provider and store its key."),
    "chat": ("chat:command", "Talk to the agent."),
    "run": ("run:command", "Run one program and print its result."),
    "answer": ("waiting:answer", "List the open questions of runs, or answer one."),
    "signal": ("waiting:signal", "Send a signal to a run."),
    "stop": ("waiting:stop", "Stop a run, wherever it is."),
    "undo": ("undo:command", "Take back what a run wrote to the store."),
    "check": ("check:command", "Lint a folder of programs without deploying it."),
    "deploy": ("deploy:command", "Deploy a folder of programs and skills."),
    "program": ("program:command", "See and restore the versions of programs and skills."),
    "trigger": ("trigger:command", "Schedule programs."),
    "trace": ("trace:command", "Read what runs did."),
    "replay": ("replay:command", "Run a recorded run again from its trace."),
    "grant": ("grant:command", "Manage what the agent may do without asking."),
    "channel": ("channel:command", "Talk to the agent from a messenger, such as Telegram."),
    "notify": ("notify:command", "Manage where notifications go."),
    "secret": ("secret:command", "Manage keys that programs can use but not read."),
    "oauth": ("oauth:command", "Sign in to Google, Microsoft, GitHub and others."),
    "mcp": ("mcp:command", "Use MCP servers, or be one for an editor."),
    "config": ("config:command", "Read and change agent config."),
    "status": ("devices:status", "Show this device's role, the devices and the live runs."),
    "spend": ("spend:command", "Show what models have cost today, or set today's limit."),
    "embedder": ("embedder:command", "Fetch the model with which search finds meanings."),
    "activate": ("devices:activate", "Make this device the active one."),
    "doctor": ("doctor:command", "Check the set-up and say how to fix it."),
    "store": ("serve:store", "Serve the embedded store alone."),
    "export": ("maintenance:export", "Write the whole store to a file."),
    "import": ("maintenance:import_", "Fill an empty store from an export."),
    "rekey": ("maintenance:rekey", "Open a store whose key file is lost."),
    "completion": ("completion:command", "Print a shell completion script."),
}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = pkgutil.resolve_name(f"anyrt.cli.{COMMANDS[cmd_name][0]}")
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except AnyrtError as error:
            raise click.ClickException(str(error)) from None
        except BrokenPipeError:
            raise  # click ends quietly, as `anyrt … | head` should
        except OSError as error:
            raise click.ClickException(os_problem(error)) from None
        except UnicodeEncodeError as error:
            raise click.ClickException(
                f"an argument or a file name is not UTF-8: {error}"
            ) from None


@click.group("anyrt", cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="anyrt %(version)s")
def main() -> None:
    """Host an AI agent and run its programs jailed, metered and traced."""
    # A closed stream's descriptor would go to the event loop, and libuv aborts on closing that.
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: PTH123, SIM115
