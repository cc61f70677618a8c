"""Background runs that use runs@v1, through the Python client."""

import textwrap

from anyrt.client import Client
from tests.support.wait import until


def program(body):
    head = 'import time\nruns = use("agent:runs@v1")\ndef main(args):\n'
    return head + textwrap.indent(textwrap.dedent(body), "    ")


class Api(Client):
    def __init__(self, daemon):
        super().__init__(daemon.control_url)

    def begin(self, body, args=None, **options):
        """With a timeout of 2 s, a run that waits is parked after half a second."""
        return self.start(source=program(body), args=args, limits={"timeoutS": 2}, **options)

    def parked(self, run_id):
        return until(lambda: (run := self.get_run(run_id).run).status == "waiting" and run)

    def asked(self, run_id):
        return until(lambda: next(self.questions(run_id=run_id), None))

    def value(self, run_id):
        ended = self.result(run_id, timeout_s=60)
        assert ended.status == "ok", ended.error
        return ended.value
