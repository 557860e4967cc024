"""What the dashboards show."""

from __future__ import annotations

from typing import NamedTuple

from deploy.monitoring.alerts import FEED, MIN_COVERAGE


class Chart(NamedTuple):
    """A time-series panel. `queries` maps each legend to its PromQL, and `line` marks an alert's threshold."""

    title: str
    description: str
    queries: dict[str, str]
    unit: str = "short"
    line: float | None = None


class Dashboard(NamedTuple):
    """A dashboard. `variables` maps each selectable label to the series that has its values, and to its default."""

    uid: str
    title: str
    variables: dict[str, tuple[str, str | None]]
    charts: list[Chart]


def _of(metric: str, by: str, *matchers: str) -> str:
    """The chosen cluster's series, as one line whichever worker had it."""
    selector = ", ".join(('cluster="$cluster"', *matchers))
    return f"max by ({by}) (erelong_{metric}{{{selector}}})"


def _rate(metric: str, by: str, matchers: str = "") -> str:
    return f"sum by ({by}) (rate(erelong_{metric}_total{{{matchers}}}[$__rate_interval]))"


def _current(title: str, metric: str) -> list[Chart]:
    return [
        Chart(
            f"{title}, {level}",
            "The median forecast of the last 15 jobs of each partition and size, within the last day.",
            {"{{partition}}, {{size_class}} CPUs": _of(metric, "partition, size_class", f'level="{level}"')},
            "s",
        )
        for level in ("p50", "p90")
    ]


def _by_partition(metric: str) -> dict[str, str]:
    """The chosen target's outcomes: a line for each partition, and one for the whole cluster."""
    query = _of(metric, "partition", _TARGET, 'kind="outcome"')
    return {"{{partition}}": f'label_replace({query}, "partition", "(whole cluster)", "partition", "")'}


def _latency(share: float) -> str:
    buckets = "sum by (route, le) (rate(erelong_http_request_duration_seconds_bucket[$__rate_interval]))"
    return f"histogram_quantile({share}, {buckets})"


_TARGET = 'target="$target"'
_CLUSTER: dict[str, tuple[str, str | None]] = {"cluster": ("erelong_forecasts_total", None)}
_SHARD = "shard {{shard}}"
_SOURCE = "{{instance}} {{source}}"

_FORECASTS = [
    *_current("Wait", "forecast_wait_seconds"),
    *_current("Runtime", "forecast_runtime_seconds"),
    Chart("Open jobs", "Jobs that have not ended.", {"{{state}}": _of("open_jobs", "state")}),
    Chart(
        "Jobs behind the forecasts",
        "How many jobs each line above is the median of.",
        {"{{partition}}, {{size_class}} CPUs": _of("forecast_jobs", "partition, size_class")},
    ),
]
_ACCURACY = [
    Chart(
        "Drift of the outcomes, by partition",
        "The evidence that jobs are unlike their forecasts. A drift begins at 1.",
        _by_partition("drift_score"),
        line=1,
    ),
    Chart(
        "Partitions whose outcomes are drifting",
        "1 while ErelongOutcomeDrift fires. erelong's own page says what changed, and since when.",
        _by_partition("drifting"),
    ),
    Chart(
        "Error of erelong, its members and the baselines",
        "Mean absolute log error over about 500 jobs. 0.7 is a factor of two. The baselines are last2 and limit.",
        {"{{model}}": _of("log_error", "model", _TARGET)},
    ),
    Chart(
        "Error of a waiting job's start, against the scheduler's own estimate",
        "Mean absolute log error of the time left. paired is erelong on the questions that both answered, and "
        "ErelongLosingToScheduler compares it with scheduler.",
        {
            "{{model}}": _of(
                "log_error", "model", 'target="remaining_wait_seconds"', 'model=~"erelong|paired|scheduler"'
            )
        },
    ),
    Chart(
        "Coverage",
        "The share of about the last 500 jobs at or under each quantile. p90 should be near 90%.",
        {"{{level}}": _of("coverage_ratio", "level", _TARGET)},
        "percentunit",
    ),
    Chart(
        "Error over the last week",
        "Live jobs only, with a burst counted as one. ErelongLosingToBaseline compares these.",
        {"{{model}}": _of("live_log_error", "model", _TARGET)},
    ),
    Chart(
        "p90's coverage over the last week",
        "Live jobs only, with a burst counted as one. ErelongCoverageLost fires under the line.",
        {"{{target}}": _of("live_p90_coverage_ratio", "target")},
        "percentunit",
        MIN_COVERAGE,
    ),
    *(
        Chart(
            f"Drift of the {title}",
            "How far the last few days lie from the weeks before. A drift begins at 1, and ends under 0.5.",
            {"{{target}}": _of("drift_score", "target", f'kind="{kind}"')},
            line=1,
        )
        for kind, title in (("error", "error"), ("forecast", "forecasts"))
    ),
]
_SERVICE = [
    Chart(
        "Events",
        "Ticks with no job events mean an idle cluster. With no ticks either, the feed has stalled.",
        {"{{cluster}} {{kind}}": _rate("events", "cluster, kind", FEED)},
        "ops",
    ),
    Chart(
        "Age of the last event",
        "By the event's own time.",
        {"{{cluster}}": "time() - max by (cluster) (erelong_last_event_timestamp_seconds)"},
        "s",
    ),
    Chart("Lag", "Messages that wait to be applied.", {_SHARD: "max by (shard) (erelong_lag_messages)"}),
    Chart(
        "Records lost",
        "Unreadable log records, rejected events, and messages that expired unread.",
        {
            "rejected {{stage}}": _rate("rejected_records", "stage"),
            f"expired, {_SHARD}": _rate("gap_messages", "shard"),
        },
        "ops",
    ),
    Chart(
        "Age of the models",
        "On the cluster's clock. Refits come with outcomes, so a quiet cluster's models are old.",
        {
            "{{cluster}} {{model}}": "max by (cluster, model) (erelong_last_event_timestamp_seconds"
            " - ignoring (model) group_right () erelong_last_refit_timestamp_seconds)"
        },
        "s",
    ),
    Chart(
        "Age of the checkpoints",
        "An old checkpoint matters only while there are unsaved changes.",
        {
            f"checkpoint, {_SHARD}": "time() - max by (shard) (erelong_last_checkpoint_timestamp_seconds)",
            f"unsaved, {_SHARD}": "max by (shard) (erelong_unsaved_seconds)",
        },
        "s",
    ),
    Chart(
        "Engines busy",
        "How long one step has blocked the engines. The other figures are that old.",
        {"{{instance}}": "erelong_engine_busy_seconds"},
        "s",
    ),
    Chart(
        "HTTP connections",
        "Those that are open, and those closed by force each second.",
        {"{{instance}}": "erelong_connections", "dropped, {{cause}}": _rate("dropped_connections", "cause")},
    ),
    Chart("HTTP requests", "By route.", {"{{route}}": _rate("http_requests", "route")}, "reqps"),
    Chart(
        "HTTP answers and errors",
        "By status. 500 is a fault in erelong, 503 means catching up or moving, and 499 that the client left.",
        {"{{status}}": _rate("http_requests", "status")},
        "reqps",
    ),
    *(
        Chart(f"HTTP latency, p{level}", "Until the answer is ready.", {"{{route}}": _latency(level / 100)}, "s")
        for level in (50, 99)
    ),
    Chart("Memory", "Resident, by process.", {"{{instance}}": "erelong_process_resident_memory_bytes"}, "bytes"),
    Chart("CPU", "Cores in use, by process.", {"{{instance}}": _rate("process_cpu_seconds", "instance")}),
]
_SOURCES = [
    Chart(
        "Sources that have never given an event",
        "Logs are numbered in the order in which they were given. ErelongSourceSilent fires after half an hour at 1.",
        {_SOURCE: "erelong_source_silent"},
    ),
    Chart(
        "Gaps in the logs",
        "Times that lines may have been missed, since the process started. Each raises ErelongLogGap.",
        {_SOURCE: "erelong_source_gaps_total"},
    ),
    Chart(
        "Failing polls",
        "failing is 1 until a poll works again, and ErelongPollerFailing fires after 5 minutes of that.",
        {
            f"failing, {_SOURCE}": "erelong_source_failing",
            f"failures in an hour, {_SOURCE}": "increase(erelong_source_failures_total[1h])",
        },
    ),
    Chart(
        "Events published",
        "What Kafka has confirmed to each connector.",
        {"{{instance}}": _rate("published_events", "instance")},
        "ops",
    ),
    Chart(
        "Waiting for Kafka",
        "How long each connector's present batch has waited. ErelongPublishStalled fires after 10 minutes.",
        {"{{instance}}": "erelong_publish_wait_seconds"},
        "s",
    ),
    Chart(
        "Training requests",
        "Those that wait, and the last hour's by result. kept means that the current model did better.",
        {
            "waiting": "sum(erelong_trainer_waiting_requests)",
            "{{result}}": "sum by (result) (increase(erelong_trainer_requests_total[1h]))",
        },
    ),
    Chart(
        "Trainer busy",
        "The share of the last hour that it spent on fitting.",
        {"{{instance}}": "rate(erelong_trainer_fit_seconds_total[1h])"},
        "percentunit",
    ),
]

DASHBOARDS = (
    Dashboard("erelong-forecasts", "erelong: forecasts", _CLUSTER, _FORECASTS),
    Dashboard(
        "erelong-accuracy",
        "erelong: accuracy and drift",
        _CLUSTER | {"target": ('erelong_log_error{cluster="$cluster"}', "runtime_seconds")},
        _ACCURACY,
    ),
    Dashboard("erelong-service", "erelong: service", {}, _SERVICE),
    Dashboard("erelong-sources", "erelong: sources and trainer", {}, _SOURCES),
)
