"""A chat of its own for one test, in which the loop is run directly."""

import itertools

from tests.support.cells import cell
from tests.support.daemon import ok

_numbers = itertools.count()

_SET_UP = """
def main(args):
    c = use("agent:any@v1")
    space = c.create_space("room")["id"]
    code_space = effect("runtime.get", {"key": "overlays.aliases"})["value"]["agent"]
    return {"space": space, "chatId": c.general_chat(space), "codeSpace": code_space}
"""


class Room:
    def __init__(self, daemon):
        self.daemon = daemon
        self.args = daemon.value(_SET_UP)
        self.space, self.chat = self.args["space"], self.args["chatId"]

    def run(self, text, **options):
        args = self.args | {"userText": text, "traceRef": f"run_{next(_numbers)}"} | options
        limits = args.pop("limits", None)
        return self.daemon.run(program="agent:toolcaller@v1", args=args, limits=limits)

    def ask(self, text, **options):
        envelope = self.run(text, **options)
        assert envelope["status"] == "ok", envelope["error"]
        assert "logError" not in envelope["value"]
        return envelope["value"]

    def do(self, code, **values):
        """Run a function body that has `c` (any@v1), `space`, `chat` and `args`."""
        return cell(self.daemon, code, chat=self.chat, **self.args, **values)

    def messages(self):
        query = {"objectId": self.chat, "dataset": "chat_messages", "sort": ["_ver.id"]}
        return ok(self.daemon.store.post(f"/v1/spaces/{self.space}/query", json=query))["records"]

    def bubbles(self):
        return [(message["text"], message["agent"]["done"]) for message in self.messages()]

    def turns(self):
        return self.do(
            'return c.query(space, c.chat_log(space, chat)["objectId"], "agent_turns", sort=["id"])'
        )
