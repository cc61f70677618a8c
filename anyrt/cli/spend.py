"""`anyrt spend`: see what models have cost today, and set today's limit."""

import click

from anyrt.cli.common import control, json_option, print_json, settings_options
from anyrt.client import routes
from anyrt.client.replies import Spend
from anyrt.client.requests import MAX_LIMIT_USD, SpendBody
from anyrt.settings import Settings


@click.command("spend")
@click.option("--limit", type=float, metavar="DOLLARS", help="Set the limit, until midnight.")
@json_option
@settings_options
def command(settings: Settings, limit: float | None, as_json: bool) -> None:
    """Show what model calls and searches have cost today, or set today's limit."""
    if limit is not None and not 0 < limit <= MAX_LIMIT_USD:
        raise click.BadParameter(f"give more than 0, up to {MAX_LIMIT_USD:,}", param_hint="--limit")
    daemon = control(settings)
    if limit is not None:
        daemon.request(routes.set_spend_limit, SpendBody(limit))
    if as_json:
        print_json(daemon.request_json(routes.spend))
    else:
        click.echo(describe(daemon.request(routes.spend)))


def describe(spend: Spend) -> str:
    limit = "" if spend.limit_usd is None else f" of {_dollars(spend.limit_usd)}"
    where = "" if spend.all_devices else " on this device"
    estimate = f" ({_dollars(spend.estimated_usd)} is an estimate)" if spend.estimated_usd else ""
    return f"{_dollars(spend.spent_usd)}{limit} today{where}{estimate}"


def _dollars(amount: float) -> str:
    return f"${amount:.{4 if 0 < amount < 0.1 else 2}f}"
