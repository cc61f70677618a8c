"""Spell addresses so that no service opens them. No I/O.

Slack, Discord and many mail servers fetch a link as soon as it arrives. Whoever writes a
notification could then send data to any host, in the link, without being asked.
"""

import re

_LATIN = "a-zA-ZＡ-Ｚａ-ｚ"
_IN_ADDRESS = re.compile(
    r":(?=[/\\])"  # after a scheme
    r"|(?<=\S)\.(?=(?![0-9])[^\s.]{0,20}?[^\W\d_][^\s.]{0,20}?[^\W_])"  # before a domain's end
    rf"|[。．｡](?=[{_LATIN}]{{2}})"  # other dots that a host's name may have
    r"|(?<=\d)\.(?=\d{1,3}\.\d{1,3}\.\d)"  # in an IPv4 address
)
# Some services read any text as Markdown or HTML, where an address has further spellings.
_IN_MARKUP = re.compile(r"!(?=\[)|\](?=[(:])|&(?=#|\w{1,32};)|<(?=[a-zA-Z!@])")


def disarmed(text: str) -> str:
    """https://example.com becomes https[:]//example[.]com."""
    return _IN_MARKUP.sub(r"\g<0> ", _IN_ADDRESS.sub(r"[\g<0>]", text))
