import textwrap

import pytest

PRELUDE = """\
def main(args):
    c = use("agent:any@v1")
    home = {"spaceId": c.bao_space(), "chatId": c.general_chat(c.bao_space())}
    chat = home["chatId"]
    history, auto = use("agent:history@v1"), use("agent:autorecall@v1")
    m, r = use("agent:memory@v1").memory(c), use("agent:recall@v1").recall(c, home)
"""


@pytest.fixture(scope="module")
def daemon_toml(module_provider):
    return module_provider.toml()


class Agent:
    """A daemon's memory and history, through the shipped programs."""

    def __init__(self, daemon):
        self.daemon = daemon

    def do(self, body, **args):
        """Run `body` as the rest of `main`, after PRELUDE."""
        source = PRELUDE + textwrap.indent(textwrap.dedent(body), "    ")
        return self.daemon.value(source, args=args)

    def job(self, name, **args):
        where = {"space": self.daemon.space, "chatId": self.daemon.chat}
        return self.daemon.value(program=f"agent:{name}@v1", args=where | args)

    def talk(self, *texts):
        """Log a turn for each text; return their seqs."""
        body = """
            turns = [{"userText": text, "replies": ["Noted."]} for text in args["texts"]]
            return [c.append_turn(home, chat, turn)["seq"] for turn in turns]
        """
        return self.do(body, texts=texts)

    def remember(self, *contexts, **fields):
        body = 'return [m.add("fact", text, **args["fields"])["itemId"] for text in args["texts"]]'
        return self.do(body, texts=contexts, fields=fields)

    def items(self):
        rows = self.daemon.records("agent_memory_items", sort=["_ver.id"])
        return {row["id"]: row for row in rows}

    def state(self, job):
        return next(iter(self.daemon.records("agent_job_state", filter={"id": job})), {})

    def forget_all(self):
        self.do('return [m.delete(item) for item in args["ids"]]', ids=list(self.items()))


@pytest.fixture
def agent(daemon):
    """The module's daemon, with no memories."""
    agent = Agent(daemon)
    agent.forget_all()
    return agent


@pytest.fixture
def start_agent(start_daemon):
    return lambda toml: Agent(start_daemon(toml))
