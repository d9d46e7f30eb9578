"""The headline: `fit` against the fastest peer, as a bar for each network."""

import matplotlib.pyplot as plt

INK, BAR = "#24292f", "#0072b2"


def save(results, path):
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "text.color": INK})
    figure, axes = plt.subplots(figsize=(8.4, 0.9 + 0.36 * len(results)), layout="constrained")
    names = [result.name.removeprefix("fit ") for result in results]
    bars = axes.barh(names, [result.ratio for result in results], color=BAR, height=0.62)
    axes.bar_label(bars, [f"{r.ratio:.1f}× {r.best_peer}" for r in results], padding=4)
    axes.axvline(1, color=INK, linewidth=0.8, linestyle=":")
    axes.set_xlim(0, 1.25 * max(result.ratio for result in results))
    axes.set_title("Training steps a second, relative to the fastest peer", loc="left")
    axes.invert_yaxis()
    axes.tick_params(left=False)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None})
