"""One decision out of several."""

from collections.abc import Sequence

from ._decision import Decision
from ._policy import Charge


def joined(decisions: Sequence[Decision], charges: Sequence[Charge] | None = None) -> Decision:
    """Join decisions and their revisions. `charges` chooses which to show, and in what order."""
    parts = [part for decision in decisions for part in decision.parts or (decision,)]
    figures = [*parts, *(revision for part in parts for revision in part.revisions)]
    now = max(each.now for each in figures)
    standings = {
        (key, policy.id): (wait, remaining, max(0, each.now + reset - now))
        for each in figures
        for (key, policy, _), (wait, remaining, reset) in zip(
            each.charges, each.standings, strict=True
        )
    }
    if charges is None:
        charges = [charge for decision in decisions for charge in decision.charges]
    whole = Decision(all(parts), charges, [standings[key, p.id] for key, p, _ in charges], now)
    whole.parts = parts
    whole.degraded = any(each.degraded for each in figures)
    whole.delay = max(part.delay for part in parts)
    whole.refusal_status = next((part.refusal_status for part in parts if not part), 429)
    return whole
