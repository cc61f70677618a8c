"""What people are told at a limit on spend. No I/O."""

import math

from anyrt.run_queue.host_questions import Asking
from anyrt.run_queue.spend import NO_LIMIT, RAISE_TO, STOP, Standing
from anyrt.spend.budget import Day


def question(day: Day, standing: Standing, per_day: float) -> Asking:
    """It leaves out what was spent, since it must read the same whenever a run decides again."""
    limit = standing.limit_usd
    step_usd = min(per_day, limit)  # a person may have set a lower one for today
    steps = 1 + int((standing.spent_usd - limit) / step_usd + 1e-6)  # so that it is past the spend
    raised = limit + step_usd * steps
    in_cents = f"{raised:.2f}".removesuffix(".00")
    raise_to = RAISE_TO + (in_cents if math.isclose(float(in_cents), raised) else f"{raised:.10g}")
    text = (
        f"Model calls have reached today's limit of {_dollars(limit)}. Spend more today?\n\n"
        "Runs that need a model wait until you answer, or until midnight.\n"
        f"{raise_to}: they go on, and you are asked again at that amount.\n"
        f"{NO_LIMIT}: they go on, whatever it costs until midnight.\n"
        f"{STOP}: they end now."
    )
    choices, about = (raise_to, NO_LIMIT, STOP), f"{day.date} {standing.limit_set_at}"
    return Asking(text=text, choices=choices, asker=day.account, about=about, until=day.ends_at)


def over_day_limit(standing: Standing) -> str:
    return (
        f"model calls have cost {_spent(standing)} today, and the limit is "
        f"{_dollars(standing.limit_usd)}; raise it for today with `anyrt spend --limit DOLLARS`, "
        "or for good with limits.maxCostPerDay"
    )


def over_run_limit(standing: Standing) -> str:
    return (
        f"model calls have cost {_spent(standing)}; maxCostPerRun is "
        f"{_dollars(standing.limit_usd)}, for a run together with its children"
    )


def _spent(standing: Standing) -> str:
    return "about " * (standing.estimated_usd > 0) + _dollars(standing.spent_usd)


def _dollars(amount: float) -> str:
    return f"${amount:.3g}" if amount < 0.1 else f"${amount:,.2f}".removesuffix(".00")
