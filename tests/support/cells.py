"""Run a few lines in a real daemon, the way the agent's cells do."""

import textwrap

_PRELUDE = """
def refusal(call, *args, **options):
    try:
        call(*args, **options)
    except Exception as error:
        return [getattr(error, "code", type(error).__name__), str(error)]
    raise AssertionError(f"{args} was accepted")

def main(args):
    c = use("agent:any@v1")
    space, chat = args["space"], args["chat"]
    baoSpaceConfig = {"spaceId": space, "chatId": chat}
"""


def cell(daemon, body, **args):
    """What `body` returns. It sees `c`, `space`, `chat`, `baoSpaceConfig` and `args`.

    `refusal(function, *arguments)` gives [code or exception type, message] of a call that fails.
    """
    source = _PRELUDE + textwrap.indent(textwrap.dedent(body), "    ")
    return daemon.value(source, args={"space": daemon.space, "chat": daemon.chat} | args)
