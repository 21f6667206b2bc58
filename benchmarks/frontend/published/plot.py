"""Draw speeds over NumPy as rows of dots, with a dot for each program or script."""

from statistics import geometric_mean

import numpy as np
from matplotlib.figure import Figure

from benchmarks.frontend.published.summary import OURS, speeds_of

LIBRARIES = {
    OURS: ("arrayproto\nunchanged code", "#0072b2"),
    "numba": ("Numba\nauthors' best port", "#d55e00"),
    "jax": ("JAX\nauthors' port", "#009e73"),
    "torch.compile": ("torch.compile\nunchanged code", "#cc79a7"),
}
OUR_COLOUR = LIBRARIES[OURS][1]
LOWEST, HIGHEST = 0.1, 1000  # A speed beyond these is drawn at the edge.


def draw_panel(panel, title, rows, total):
    """Draw rows, each of a label, a colour and speeds."""
    for y, (_, colour, speeds) in enumerate(rows):
        if not speeds:
            continue
        # Steps of the golden ratio keep neighbours in speed apart in height.
        heights = y + 0.56 * (np.arange(len(speeds)) * 0.618 % 1 - 0.5)
        places = np.clip(sorted(speeds), LOWEST, HIGHEST)
        panel.scatter(places, heights, 22, colour, alpha=0.75, linewidths=0)
        mean = geometric_mean(speeds)
        panel.vlines(mean, y - 0.4, y + 0.4, "black", linewidth=2)
        note = f"{mean:.{1 if mean >= 1 else 2}f}x\n{len(speeds)} of {total}"
        panel.text(1.01, y, note, va="center", transform=panel.get_yaxis_transform())
    panel.axvspan(LOWEST / 2, 1, color="0.93", zorder=0)
    panel.set_yticks(range(len(rows)), [label for label, _, _ in rows])
    panel.set_ylim(len(rows) - 0.5, -0.5)
    panel.set_title(title, loc="left", fontweight="bold", fontsize=11)
    panel.tick_params(axis="y", length=0)
    panel.spines[["top", "right", "left"]].set_visible(False)


def draw(run, scripts, path):
    """Draw a run, and below it each labelled list of whole scripts' speeds."""
    programs = run["programs"]
    rows = [
        (*LIBRARIES[library], list(speeds_of(programs, library).values()))
        for library in (OURS, *run["peers"])
    ]
    title = f"NPBench and pyhpc-benchmarks at preset {run['preset']}, warm calls"
    panels = [(title, rows, len(programs))]
    if scripts:
        rows = [(f"arrayproto run\n{label}", OUR_COLOUR, row) for label, row in scripts.items()]
        title = "Whole scripts from start to exit, with a warm cache"
        panels.append((title, rows, max(map(len, scripts.values()))))
    heights = [len(rows) for _, rows, _ in panels]
    figure = Figure((9, 0.5 * sum(heights) + 0.4 * len(panels) + 0.5), layout="constrained")
    axes = figure.subplots(len(panels), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    for panel, contents in zip(axes, panels, strict=True):
        draw_panel(panel, *contents)
    ticks = np.geomspace(LOWEST, HIGHEST, 5)
    axes[-1].set(xscale="log", xlim=(LOWEST / 1.2, HIGHEST * 1.2))
    axes[-1].set_xticks(ticks, [f"≤{LOWEST}", *(f"{t:g}" for t in ticks[1:-1]), f"≥{HIGHEST}"])
    axes[-1].set_xlabel(
        f"Speed over {run['baseline']}; grey is slower. A dot is one program, "
        "and a bar the geometric mean."
    )
    figure.savefig(path, dpi=110)
