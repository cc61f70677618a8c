"""One conversation with every kind of turn that the agent sends, to hold with any provider."""

from tests.support.provider import cell, say
from tests.support.wait import until


def make_a_past(daemon):
    """An earlier turn, and a memory to recall. The provider must answer with its default."""
    memory = '{"category": "fact", "context": "Quokkas live on Rottnest"}'
    daemon.value(f'def main(args): use("agent:any@v1").create_memory({memory})')
    assert daemon.ask("Hello.")["text"] == "ok"
    until(lambda: daemon.records("agent_turns"))


def converse(daemon, provider, name):
    """History, a recalled memory, parallel calls, a message in mid-run and a wrap-up.

    `name` tells this conversation from others in the chat. Gives its turn in the history.
    """
    interjection, ending = f"And wombats, {name}?", f"Wrapped up at {name}."

    def interject(request):
        daemon.say(interjection)
        return cell("6 * 7", "print('two')", text="Looking.", thinking="Two at once.")

    def work(request):
        if interjection not in request.text:  # nothing shows when the host has queued it
            provider.script(work)
            return cell("import time; time.sleep(0.02)")
        provider.script(say(ending, thinking="Enough."))
        return cell("1", thinking="One more.", length=True)

    before = len(provider.requests)
    provider.script(interject, work)
    assert daemon.ask(f"Where do quokkas live, {name}?")["text"] == ending
    (turn,) = until(lambda: daemon.records("agent_turns", filter={"replies": ending}))
    assert (turn["replies"], turn["llm"]["stopReason"]) == (["Looking.", ending], "wrapup")

    first, second = provider.requests[before : before + 2]
    assert "Rottnest" in first.results[0]
    assert any(text.startswith(("ok", "Wrapped up at", "Looking.")) for text in first.texts)
    assert ["42" in second.results[-2], "two" in second.results[-1]] == [True, True]
    return turn
