"""`anyrt completion`."""

import click
from click.shell_completion import shell_complete


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def command(ctx: click.Context, shell: str) -> None:
    """Print the completion script for SHELL.

    \b
    bash, zsh:  eval "$(anyrt completion bash)"
    fish:       anyrt completion fish | source
    """
    shell_complete(ctx.find_root().command, {}, "anyrt", "_ANYRT_COMPLETE", f"{shell}_source")
