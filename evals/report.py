"""Turn results into text."""

from collections import Counter

from evals.catalog import LEVELS, SOURCES
from evals.runner import Result
from evals.scores import by_source, figures

__all__ = ["progress_line", "summary"]

COUNTS = ("steps", "input", "cached", "output", "tool_calls", "tool_errors")
HEADINGS = [
    "level",
    "passed",
    "steps",
    "tokens in",
    "cached",
    "tokens out",
    "calls",
    "tool errors",
    "cost",
    "time",
]


def progress_line(result: Result) -> str:
    verdict = "pass" if result["passed"] else "FAIL"
    effort = f"{result['steps']:>3} steps {result['seconds']:>6.1f} s"
    return f"{verdict}  {result['task']:<22} {result['reason']:<10} {effort}"


def _row(label: str, results: list[Result]) -> list[str]:
    passed = sum(result["passed"] for result in results)
    costs = [result["cost"] for result in results]
    return [
        label,
        f"{passed}/{len(results)} ({passed / len(results):.0%})",
        *(f"{sum(result[key] for result in results):,}" for key in COUNTS),
        "unknown" if None in costs else f"${sum(costs):.4f}",
        f"{sum(result['seconds'] for result in results):.0f} s",
    ]


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(cell.rjust(width) for cell, width in zip(row, widths, strict=True)) for row in rows]


def _scores(results: list[Result], until: bool) -> list[str]:
    rows = [{"source": source} | figures(group, until) for source, group in by_source(results).items()]
    headings = [heading for heading, cell in rows[0].items() if cell != "-"]
    return _aligned([headings, *([row[heading] for heading in headings] for row in rows)])


def summary(results: list[Result], until: bool = False) -> str:
    """Totals by level, the tokens spent per solved task, how the runs ended, and each source's score."""
    if not results:
        return "No task has finished."
    groups = {
        level: [result for result in results if result["level"] == level] for level in (*LEVELS, *SOURCES)
    }
    rows = [HEADINGS, *(_row(level, group) for level, group in groups.items() if group), _row("all", results)]
    lines = _aligned(rows)
    if passed := sum(result["passed"] for result in results):
        tokens = sum(result["input"] + result["output"] for result in results)
        lines.append(f"Tokens per solved task: {tokens // passed:,}")
    reasons = Counter(result["reason"] for result in results)
    lines.append("Ended by: " + ", ".join(f"{reason} {count}" for reason, count in reasons.most_common()))
    return "\n".join([*lines, "", *_scores(results, until)])
