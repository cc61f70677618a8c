"""Hands a notification to Apprise, which speaks to the service. Slow to import, and it blocks.

Apprise gets plain text and never an attachment, which is its one way to read a file or an address.
"""

import logging
from contextlib import suppress

import apprise

from anyrt.notify.links import disarmed
from anyrt.notify.targets import NotSent, Target
from anyrt.protocol.errors import AnyrtError

TIMEOUT_S = 30
_SHOW_TEXT_AS_IT_IS = ("ntfy", "Gotify", "Pushover")  # and make no previews of links

logging.getLogger(apprise.LOGGER_NAME).propagate = False  # its lines can quote a URL's key


def service_of(target: Target) -> str:
    """The service's name. Raises `AnyrtError` if Apprise cannot use the URL."""
    return str(_plugin(target).service_name)


def send(target: Target, text: str, title: str) -> None:
    """Raises `AnyrtError`."""
    plugin, as_text = _plugin(target), apprise.NotifyFormat.TEXT
    is_inert = (
        plugin.service_name in _SHOW_TEXT_AS_IT_IS and plugin.resolve_format(as_text) == as_text
    )
    if not (is_inert or target.keep_links):
        text, title = disarmed(text), disarmed(title)
    if plugin.overflow_mode == apprise.OverflowMode.UPSTREAM:
        plugin.overflow_mode = apprise.OverflowMode.SPLIT  # or a service may refuse a long text
    with apprise.Apprise(plugin).notify(
        text, title, body_format=as_text, interpret_escapes=False, timeout=TIMEOUT_S
    ) as result:
        if not result:
            late = result.status == apprise.AppriseResultStatus.TIMEOUT
            what = f"did not answer in {TIMEOUT_S} s" if late else "refused it or cannot be reached"
            details = [entry.message for entry in result.logs()]
            raise NotSent(f"{plugin.service_name} {what}", details)


def _plugin(target: Target) -> apprise.NotifyBase:
    # With no masks, a phone is not told to fetch Apprise's icon.
    asset = apprise.AppriseAsset(
        app_id="anyrt", app_desc="anyrt", app_url="", image_url_mask="", image_url_logo=""
    )
    with suppress(ValueError):
        if plugin := apprise.Apprise.instantiate(target.url, asset):
            return plugin
    raise AnyrtError(
        "Apprise cannot use that URL; it takes such as ntfys://ntfy.sh/TOPIC or "
        "mailtos://USER:PASSWORD@example.com, and appriseit.com lists each service's form"
    )
