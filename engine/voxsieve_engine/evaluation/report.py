"""An evaluation result as one HTML file, with its plots inside it."""

import base64
import io
from html import escape

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import ndtri

from voxsieve_engine.evaluation.evaluate import EvaluationResult

_TICKS = np.array([0.001, 0.005, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6])
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 52rem; margin: 2rem auto; padding: 0 1rem; color: #222 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .9rem; text-align: right; border-bottom: 1px solid #ddd }
th:first-child, td:first-child { text-align: left }
img { max-width: 100% }
"""
HEADER = ["index", "EER", "minDCF", "MRR", "top-1", "speed-up", "ms a query"]


def format_index_rows(result: EvaluationResult) -> list[list[str]]:
    formats = ["{:.2%}", "{:.3f}", "{:.3f}", "{:.1%}", "{:.1f}×", "{:.2f}"]
    return [
        [name, *map(str.format, formats, measurement.to_dict().values(), strict=True)]
        for name, measurement in result.indexes.items()
    ]


def format_summary(result: EvaluationResult) -> list[str]:
    counts = result.counts
    lines = [
        f"EER {result.pairs.eer:.2%} and minDCF {result.pairs.min_dcf:.3f} between {counts['paired_recordings']} "
        f"recordings, across sessions. {counts['unusable']} of {counts['recordings']} had no usable speech.",
        f"{counts['speakers']} speakers were enrolled from their first session, for {counts['queries']} queries.",
    ]
    rates = result.decisions
    return [
        *lines,
        f"At a promised false-alarm rate of {rates['promised_false_alarm']:.2%}, {rates['false_alarm']:.2%} of "
        f"strangers' searches said match, and {rates['miss']:.1%} of enrolled speakers' did not.",
        f"The outcome was possible in {rates['nontarget_possible']:.1%} of strangers' searches, and in "
        f"{rates['target_possible']:.1%} of enrolled speakers'.",
    ]


def render_html_report(result: EvaluationResult, title: str) -> str:
    rows = [("th", HEADER), *(("td", row) for row in format_index_rows(result))]
    table = "".join("<tr>" + "".join(f"<{tag}>{cell}</{tag}>" for cell in row) + "</tr>" for tag, row in rows)
    baseline = result.counts["gmm_map_queries"]
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{escape(title)}</title><style>{_STYLE}</style>
<h1>{escape(title)}</h1>
{"".join(f"<p>{escape(line)}</p>" for line in format_summary(result))}
<h2>Indexes</h2>
<table>{table}</table>
<p>Each query is tried against each enrolled speaker, and a pruned trial counts as rejected. Speed-up counts trials.
Times are for one core and leave out extraction. minDCF is at a target prior of 1%.
{f"The gmm-map baseline ran on {baseline} of the queries." if baseline else ""}</p>
<h2>Detection error trade-off</h2>{_render_image(_plot_det_curves(result), "DET curves")}
<h2>Scores</h2>{_render_image(_plot_score_distributions(result), "Score distributions")}
<h2>Accuracy against speed-up</h2>{_render_image(_plot_pruning(result), "Top-1 rate against speed-up")}
</html>
"""


def _create_axes(x: str, y: str, height: float = 4.2) -> Axes:
    axes = Figure((7.5, height), layout="constrained").subplots()
    axes.set(xlabel=x, ylabel=y)
    axes.grid(color="#eee")
    axes.set_axisbelow(True)
    return axes


def _get_colour(result: EvaluationResult, name: str) -> str:
    return f"C{list(result.indexes).index(name)}"


def _plot_det_curves(result: EvaluationResult) -> Axes:
    axes = _create_axes("False alarms (%)", "Misses (%)", 5.5)
    for name, measurement in result.indexes.items():
        miss, false_alarm = (ndtri(rate.clip(1e-6, 1 - 1e-6)) for rate in measurement.detection.curve)
        axes.plot(
            false_alarm, miss, "--" if name in result.sweeps else "-", color=_get_colour(result, name), label=name
        )
    tick_positions, labels = ndtri(_TICKS), [f"{100 * tick:g}" for tick in _TICKS]
    axes.plot(tick_positions, tick_positions, ":", color="grey")
    axes.set(xticks=tick_positions, xticklabels=labels, yticks=tick_positions, yticklabels=labels)
    axes.set(xlim=tick_positions[[0, -1]], ylim=(tick_positions[0], ndtri(0.8)))
    return axes


def _plot_score_distributions(result: EvaluationResult) -> Axes:
    axes = _create_axes("Log-likelihood ratio" if result.is_calibrated else "Score (not calibrated)", "Density")
    exact = result.indexes["exact"].detection
    edges = np.linspace(
        np.quantile(exact.nontarget_scores, 0.001), max(exact.target_scores.max(), exact.nontarget_scores.max()), 60
    )
    for scores, label in [(exact.nontarget_scores, "different speakers"), (exact.target_scores, "same speaker")]:
        axes.hist(scores, list(edges), density=True, alpha=0.6, label=f"{label} ({len(scores):,})")
    return axes


def _plot_pruning(result: EvaluationResult) -> Axes:
    axes = _create_axes("Speed-up in trials", "Top-1 (%)")
    for name, sweep in result.sweeps.items():
        points = [(point["speed_up"], 100 * point["top1"]) for point in sweep]
        axes.semilogx(*zip(*points, strict=True), "o-", color=_get_colour(result, name), label=name, markersize=4)
    axes.xaxis.set_major_formatter("{x:g}×")
    return axes


def _render_image(axes: Axes, description: str) -> str:
    axes.legend()
    buffer = io.BytesIO()
    assert isinstance(axes.figure, Figure)
    axes.figure.savefig(buffer, format="svg", metadata={"Date": None})
    return f'<img alt="{description}" src="data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}">'
