"""`/metrics`. Each value is read from the home when it is asked for, so all are gauges."""

from collections.abc import Mapping

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from dropline.panel import plots
from dropline.panel.health import Health
from dropline.store.index import Survey
from dropline.util import clock

Value = float | None  # None is left out


def exposition(health: Health, found: Survey) -> bytes:
    registry = CollectorRegistry()

    def gauge(name: str, about: str, values: Value | Mapping[str, Value], label: str = "") -> None:
        if isinstance(values, Mapping):
            family = Gauge(f"dropline_{name}", about, [label], registry=registry)
            for key, value in values.items():
                if value is not None:
                    family.labels(key).set(value)
        elif values is not None:
            Gauge(f"dropline_{name}", about, registry=registry).set(values)

    counts: dict[str, Value] = {str(folder): count for folder, count in found.counts.items()}
    oldest = {str(folder): min((row.entry.moved for row in rows), default=None) for folder, rows in found.rows.items()}
    gauge("tasks", "Tasks in each queue.", counts, "folder")
    gauge("oldest_task_timestamp_seconds", "When the longest-waiting task entered each queue.", oldest, "folder")
    gauge("scheduler_up", "1 while a scheduler runs.", bool(health.scheduler))
    gauge("config_ok", "1 while dropline.yaml loads.", not health.config_problem)
    gauge("paused", "1 after `dropline pause`.", bool(health.paused))
    gauge("workers", "Worker slots.", health.config.workers)
    endings = plots.endings_on(health.home, clock.stamp()[:10])
    gauge("rounds_today", "Rounds ended today (UTC).", {name: endings[name] for name in plots.ENDINGS}, "ending")
    spending = health.money.spending.items()
    gauge("spent", "Cost of the calls that have a price.", {key: s.known_cost for key, s in spending}, "period")
    gauge("unpriced_tokens", "Tokens of calls with no price.", {k: s.unpriced_tokens for k, s in spending}, "period")
    gauge("budget", "The cap on cost.", {key: s.budget for key, s in spending}, "period")
    gauge("model_paused", "1 for each paused model.", {pause.model: 1 for pause in health.money.pauses}, "model")
    channels = health.channels
    gauge("channel_ok", "0 if the last fetch failed.", {c.name: not c.problem for c in channels}, "channel")
    gauge("fetch_timestamp_seconds", "The last good fetch.", {c.name: c.fetched_at for c in channels}, "channel")
    gauge("unsent_messages", "Messages that are stuck, failed or uncertain.", len(health.unsent))
    gauge("patrol_timestamp_seconds", "When the patrol last ran.", health.patrolled_at)
    gauge("open_incidents", "The patrol's open incidents.", len(health.open_incidents))
    return generate_latest(registry)
