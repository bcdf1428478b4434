"""The summary of the everyday jobs, wins and losses: a table and a chart."""

import re

import matplotlib.pyplot as plt

from benchmarks.harness import OURS
from benchmarks.report import duration, grouped, machine, references, verdicts

#: Each job, and the pattern of its benchmark's name.
JOBS = {
    "Standardise a table": r"Large tables: scale, (.*), float64 C",
    "Scale a table by its medians and quartiles": r"Large tables: robust_scale, (.*), float64 C",
    "Yeo-Johnson transform of a table": r"Large tables: power_.*yeo.*?, (.* x 16), float64 C",
    "Imputer and StandardScaler, patched": r"The patch: an imputer of medians.*, (.* x 18)",
    "The same beside a one-hot encoder": r"The patch: an imputer of medians.*, (.* x 18), beside.*",
    "Standardise within 10,000 groups": r"Groups: scale, 10,000 groups, shuffled, C()",
    "Standardise over a window of 250 rows": r"Rolling: standard, window 250, C()",
    "Images: statistics of each channel, one thread": r"Images: mean.*, (.* uint8 images), NHWC.*",
    "Images: standardise to float32": r"Images: each channel.*, (.* uint8 images), NHWC",
    "Embeddings: normalise, one thread": r"Embeddings: normalize into a new array, (.* x 1,024).*",
    "Embeddings: the same in place": r"Embeddings: normalize in place, (.* x 1,024).*",
    "Single cells: normalise, log and scale": r"Recipes: single cells, (.*) counts, centred.*",
    "Whole script: the usual pipeline, patched": r"Programs: an imputer.*, (.* flights)",
    "Whole script: Parquet to Parquet": r"Programs: Parquet to Parquet, (.*)",
}
FLOORS = {"R", "C", "R + C"}


def gains(results):
    """Yield each job that was run: its name, its size, our time, the best peer, and that one's."""
    groups = grouped(results)
    for job, pattern in JOBS.items():
        for name, group in groups.items():
            peers = {who: time for who, time in references(group).items() if who not in FLOORS}
            if peers and (match := re.fullmatch(pattern, name)):
                best = min(peers, key=peers.get)
                peer = "scikit-learn" if best == "unpatched" else best
                size = match[1] or group[OURS]["notes"]["size"]
                yield job, size, group[OURS]["seconds"], peer, peers[best]


def times(gain):
    return f"{gain:.{2 if gain < 1.5 else 1 if gain < 10 else 0}f} x"


def summary(results, is_judged):
    outcomes = [met for group in grouped(results).values() for _, met in verdicts(group)]
    lines = [
        "# Benchmark report",
        "",
        f"These are everyday jobs, each against the fastest peer, on {machine(results)}.",
        "A gain below 1 is a loss.",
        "",
        "| Job | Input | fastscale | Fastest peer | Gain |",
        "|---|---|--:|---|--:|",
    ]
    for job, size, ours, peer, theirs in gains(results):
        gain = times(theirs / ours) if theirs > ours else f"**{times(theirs / ours)}**"
        lines.append(f"| {job} | {size} | {duration(ours)} | {peer}, {duration(theirs)} | {gain} |")
    met = f" {sum(outcomes)} of its {len(outcomes)} targets are met." if is_judged else ""
    lines += ["", f"[All results](details.md) has every case of this run.{met}"]
    return "\n".join([*lines, "", "![The gain on each everyday job](chart.png)", ""])


def chart(results, path):
    """Draw the gains. Return whether there were any."""
    if not (rows := list(gains(results))):
        return False
    ratios = [theirs / ours for _, _, ours, _, theirs in rows]
    figure, axes = plt.subplots(figsize=(9, 1.2 + 0.32 * len(rows)), layout="constrained")
    colors = ["#1f77b4" if ratio > 1 else "#d62728" for ratio in ratios]
    axes.barh([row[0] for row in rows], [ratio - 1 for ratio in ratios], left=1, color=colors)
    for place, (ratio, (*_, peer, _)) in enumerate(zip(ratios, rows, strict=True)):
        axes.text(max(ratio, 1) * 1.05, place, f"{times(ratio)} {peer}", va="center", fontsize=9)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(
        xscale="log", xlim=(min(0.45, *ratios), 6 * max(1, *ratios)), ylim=(len(rows) - 0.4, -0.6)
    )
    axes.set_xlabel("times as fast as the fastest peer")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter("")
    axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(machine(results), fontsize=10)
    figure.savefig(path, dpi=100)
    plt.close(figure)
    return True
