"""Results as Markdown."""

from collections.abc import Iterable, Sequence
from statistics import median

from .proxies import KINDS
from .results import Footprint, Growth, Note, Result, Traffic, Unit
from .rig import KIB, MIB
from .rounds import Sample, Series, cpu

NAMES = [kind.name for kind in KINDS]
SCALES: dict[Unit, list[tuple[float, str]]] = {
    "seconds": [(1, "s"), (1e-3, "ms"), (1e-6, "µs")],
    "bytes": [(MIB, "MiB"), (KIB, "KiB")],
}


def render(results: Sequence[Result]) -> str:
    traffic = [result for result in results if isinstance(result, Traffic)]
    tables = [
        ratios(traffic),
        table(
            "CPU time, throughput and latency",
            ["work", "proxy", "CPU per request", "requests/s", "p99"],
            (row for result in traffic for row in detail_rows(result)),
        ),
        footprint(result for result in results if isinstance(result, Footprint)),
        table(
            "At ten times the size",
            ["", "usual", "ten times", "ratio", "at most"],
            (growth_row(result) for result in results if isinstance(result, Growth)),
        ),
    ]
    notes = [result.text for result in results if isinstance(result, Note)]
    return "\n\n".join(filter(None, notes + tables))


def summary(results: Sequence[Result]) -> str:
    """Only what has a target."""
    traffic = [result for result in results if isinstance(result, Traffic) and result.target]
    footprints = [result for result in results if isinstance(result, Footprint) and result.target]
    return "\n\n".join([ratios(traffic), footprint(footprints)])


def ratios(traffic: Iterable[Traffic]) -> str:
    return table(
        "fetchgate's CPU time, as a ratio",
        ["work", "to the baseline", "at most", "to nginx or HAProxy", "to Squid"],
        (ratio_row(result) for result in traffic if len(result.samples) > 1),
    )


def footprint(results: Iterable[Footprint]) -> str:
    return table("Memory and start-up", ["", *NAMES, "at most"], map(footprint_row, results))


def table(title: str, head: list[str], rows: Iterable[list[str]]) -> str:
    if not (body := list(rows)):
        return ""
    lines = [f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *body]]
    return "\n".join([f"### {title}", "", *lines])


def ratio_row(result: Traffic) -> list[str]:
    squid = cpu(result.samples["Squid"]) if "Squid" in result.samples else None
    to_baseline, *plain = map(result.ratio_to, [result.baseline(), result.best_rival(), squid])
    judged = ratio_cells(to_baseline, result.target) if to_baseline else ["", ""]
    return [result.label, *judged, *(ratio_text(ratio) if ratio else "" for ratio in plain)]


def detail_rows(result: Traffic) -> Iterable[list[str]]:
    def cells(samples: list[Sample]) -> list[str]:
        rate = median(sample.work.per_second for sample in samples)
        p99 = median(sample.work.p99 for sample in samples)
        return [amount(cpu(samples), "seconds"), digits(rate), amount(Series([p99]), "seconds")]

    for index, (name, samples) in enumerate(result.samples.items()):
        yield ["" if index else result.label, name, *cells(samples)]
    if result.hashing and result.target:
        yield ["", "SHA-256 alone", amount(result.hashing, "seconds"), "", ""]


def footprint_row(result: Footprint) -> list[str]:
    readings = result.readings
    cells = [amount(readings[name], result.unit) if name in readings else "" for name in NAMES]
    if result.target is None or "fetchgate" not in readings:
        return [result.label, *cells, ""]
    factor, suffix = scale(result.target, result.unit)
    outcome = verdict(readings["fetchgate"], result.target)
    return [result.label, *cells, f"{result.target / factor:.3g} {suffix}: {outcome}"]


def growth_row(result: Growth) -> list[str]:
    amounts = [amount(series, result.unit) for series in (result.usual, result.tenfold)]
    return [result.label, *amounts, *ratio_cells(result.tenfold / result.usual, result.target)]


def ratio_cells(ratio: Series, target: float | None) -> list[str]:
    return [ratio_text(ratio), "" if target is None else f"{target}: {verdict(ratio, target)}"]


def ratio_text(ratio: Series) -> str:
    spread = f" ({min(ratio.values):.2f}-{max(ratio.values):.2f})" if ratio.values[1:] else ""
    return f"{ratio.median:.2f}{spread}"


def verdict(series: Series, target: float) -> str:
    return "met" if series.median <= target else "**missed**"


def amount(series: Series, unit: Unit) -> str:
    """The median and, after several rounds, their range."""
    factor, suffix = scale(series.median, unit)
    values = (series * (1 / factor)).values
    spread = f" ({digits(min(values))}-{digits(max(values))})" if values[1:] else ""
    return f"{digits(median(values))} {suffix}{spread}"


def scale(value: float, unit: Unit) -> tuple[float, str]:
    return next((step for step in SCALES[unit] if value >= step[0]), SCALES[unit][-1])


def digits(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"
