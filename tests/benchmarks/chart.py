"""The chart of ratios against goals."""

from typing import NamedTuple


class Ratio(NamedTuple):
    name: str
    measured: float
    goal: float | None


def draw(ratios, path):
    import matplotlib as mpl
    from matplotlib.figure import Figure

    mpl.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "paceline", "font.size": 10})
    figure = Figure(figsize=(8, 1.2 + 0.3 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    names = [ratio.name.replace("`", "") for ratio in ratios]
    bars = axes.barh(names, [ratio.measured for ratio in ratios], 0.65, color="#9cc3e6")
    axes.bar_label(bars, fmt="%.1fx", label_type="center")
    axes.plot([ratio.goal for ratio in ratios], names, "k|", markersize=16, label="Goal")
    axes.set_xlabel("Times faster than the fastest peer")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper right")
    figure.savefig(path, metadata={"Date": None, "Creator": None})
