"""Signatures, against those in the senders' own docs and the Standard Webhooks signer."""

import hmac
from datetime import UTC, datetime

import pytest
from standardwebhooks import Webhook

from anyrt.hooks.signatures import Unverified, verify

AT = 1531420618
GITHUB = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
SLACK = "v0=a2114d57b48eac39b9ad189dd8316235a7b4a8d21a10bd27519666489c69b503"
SLACK_BODY = (
    b"token=xyzz0WbapA4vBCDEFasx0q6G&team_id=T1DC2JH3J&team_domain=testteamnow"
    b"&channel_id=G8PSS9T3V&channel_name=foobar&user_id=U2CERLKJA&user_name=roadrunner"
    b"&command=%2Fwebhook-collect&text=&response_url=https%3A%2F%2Fhooks.slack.com%2Fcommands"
    b"%2FT1DC2JH3J%2F397700885554%2F96rGlfmibIGlgcZRskXaIFfN"
    b"&trigger_id=398738663015.47445629121.803a0bc887a14d10d2c447fce8b6703c"
)
WHSEC = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"


def stripe(body, at=AT):
    """By the steps in Stripe's docs, whose example gives no secret. The first is an older key's."""
    signature = hmac.new(WHSEC.encode(), b"%d.%b" % (at, body), "sha256").hexdigest()
    return {"stripe-signature": f"t={at},v1={'0' * 64},v1={signature},v0={'1' * 64}"}


def standard(prefix):
    signature = Webhook(WHSEC).sign("msg_1", datetime.fromtimestamp(AT, UTC), "{}")
    fields = {"id": "msg_1", "timestamp": str(AT), "signature": f"v1,AAAA {signature}"}
    return {f"{prefix}-{name}": value for name, value in fields.items()}


SIGNED = [
    ("github", "It's a Secret to Everybody", {"x-hub-signature-256": GITHUB}, b"Hello, World!"),
    (
        "slack",
        "8f742231b10e8888abcd99yyyzzz85a5",
        {"x-slack-signature": SLACK, "x-slack-request-timestamp": str(AT)},
        SLACK_BODY,
    ),
    ("stripe", WHSEC, stripe(b"{}"), b"{}"),
    ("standard", WHSEC, standard("webhook"), b"{}"),
    ("standard", WHSEC, standard("svix"), b"{}"),
]


@pytest.mark.parametrize(("scheme", "secret", "headers", "body"), SIGNED)
def test_only_the_signed_bytes_at_the_signed_time_pass(scheme, secret, headers, body):
    name = verify(scheme, secret, headers, body, AT)
    assert verify(scheme, secret, headers, body, AT + 300) == name
    wrong = [(secret, headers, body + b" ", AT), (secret[:-1] + "A", headers, body, AT)]
    wrong += [(secret, headers | {key: text}, body, AT) for key in headers for text in ("", "é,=")]
    wrong += [(secret, headers, body, AT + s) for s in (301, -301) if scheme != "github"]
    for each in wrong:
        with pytest.raises(Unverified):
            verify(scheme, *each)


def test_stripe_names_a_delivery_by_its_event_since_it_signs_each_try_anew():
    bodies = [b'{"id": "evt_1", "pending_webhooks": %d}' % n for n in (2, 1)]
    assert {verify("stripe", WHSEC, stripe(b, AT + 9), b, AT) for b in bodies} == {"evt_1"}


def test_a_secret_that_decodes_to_nothing_verifies_nothing():
    with pytest.raises(Unverified, match="base64"):
        verify("standard", "!!!!!!!!", standard("webhook"), b"{}", AT)
