"""The table of all results and its pictures, from pytest-benchmark's JSON."""

import importlib.metadata
import itertools
import os

import matplotlib.pyplot as plt
from matplotlib.colors import LogNorm

import fastscale as fs
from benchmarks.harness import OURS

PACKAGES = "numba numpy scipy scikit-learn polars numbagg torch qnorm datasketches dask dask-ml"
PACKAGES += " skrub scanpy faiss-cpu opencv-python-headless"


def grouped(results):
    """Return {group: {contestant: record}}, in the order of the run."""
    groups = {}
    for entry in results["benchmarks"]:
        groups.setdefault(entry["group"], {})[entry["extra_info"]["who"]] = entry["extra_info"]
    return {name: group for name, group in groups.items() if OURS in group}


def references(group):
    """Return the times that ours is compared with."""
    times = dict(group[OURS].get("baselines", {}))
    if "R" in times:
        times["R + C"] = times["R"] + times["C"]
    return times | {who: record["seconds"] for who, record in group.items() if who != OURS}


def verdicts(group):
    """Yield the text of each target, and whether it is met."""
    ours, times = group[OURS], references(group)
    sizes = ours.get("sizes", {}) | {"input": ours.get("input")}
    for target in ours["targets"]:
        of, limit = target["of"], target["limit"]
        if of in sizes:
            ratio = ours["peak"] / sizes[of]
            yield f"memory {ratio:.2f} x {of} (at most {limit:g})", ratio <= limit
        elif of in times and target["faster"]:
            ratio = times[of] / ours["seconds"]
            if target.get("is_ceiling"):
                yield f"{ratio:.3g} x as fast as {of} (at most {limit:g})", ratio <= limit
            else:
                yield f"{ratio:.3g} x as fast as {of} (at least {limit:g})", ratio >= limit
        elif of in times:
            ratio = ours["seconds"] / times[of]
            yield (
                f"{ratio:.2f} x {f'({of})' if '+' in of else of} (at most {limit:g})",
                ratio <= limit,
            )


def duration(seconds):
    unit, size = next(
        pair for pair in (("s", 1), ("ms", 1e-3), ("us", 1e-6), ("us", 0)) if seconds >= pair[1]
    )
    return f"{seconds / (size or 1e-6):.3g} {unit}"


def megabytes(record):
    return f"{record['peak'] / 1e6:.0f} MB" if "peak" in record else ""


def details(record):
    size = record.get("notes", {}).get("bytes_per_feature")
    return f"{record['error']:.0e}" + (f" ({size / 1000:.0f} kB a feature)" if size else "")


def row(name, group, is_judged):
    ours, baselines = group[OURS], group[OURS].get("baselines", {})
    others = [f"{who} {duration(seconds)}" for who, seconds in baselines.items()]
    for who, record in group.items():
        if who != OURS:
            facts = ", ".join(filter(None, [megabytes(record), f"error {details(record)}"]))
            others.append(f"{who} {duration(record['seconds'])} ({facts})")
    if work := ours.get("work"):
        others.append(f"the work alone {' against '.join(map(duration, work.values()))}")
    targets = [
        text if met or not is_judged else f"**missed: {text}**" for text, met in verdicts(group)
    ]
    cells = (
        name,
        duration(ours["seconds"]),
        megabytes(ours),
        details(ours),
        "; ".join(others),
        "; ".join(targets),
    )
    return f"| {' | '.join(cells)} |"


def machine(results):
    info = results["machine_info"]
    cpu = info["cpu"]
    forced = os.environ.get("NUMBA_CPU_NAME")
    vectors = (
        f"compiled for {forced}"
        if forced
        else "AVX-512"
        if "avx512f" in cpu.get("flags", ())
        else "no AVX-512"
    )
    model = (
        f" (family {cpu['family']}, model {cpu['model']})"
        if "family" in cpu and "model" in cpu
        else ""
    )
    return (
        f"{cpu.get('brand_raw', info['machine'])}{model}, {vectors}, {fs.get_num_threads()} threads"
    )


def versions():
    installed = {
        d.name.lower().replace("_", "-"): d.version for d in importlib.metadata.distributions()
    }
    return ", ".join(f"{name} {installed[name]}" for name in PACKAGES.split() if name in installed)


def table(results, skipped, is_judged):
    groups = grouped(results)
    outcomes = [met for group in groups.values() for _, met in verdicts(group)]
    python = results["machine_info"]["python_version"]
    lines = [
        "# All benchmark results",
        "",
        f"{machine(results)}. Python {python}, {versions()}.",
        "",
    ]
    lines += [
        "Times are medians. R is the time to read the input, and C to copy it to a new array.",
        "These two *floors* are timed between our rounds. Memory is the peak of a call,",
        "with its result. The error is the worst one, divided by the largest value of a float64",
        "reference. For a sketch it is the error in rank. A missed target is marked in bold.",
        f"{sum(outcomes)} of {len(outcomes)} targets are met."
        if is_judged
        else "The targets are set for the full run, whose inputs are larger.",
    ]
    lines += [f"\nSkipped: {reason}." for reason in skipped]
    lines += [
        "",
        "![Time of each method and its peers](methods.png)",
        "",
        "![Time over the floor, by shape](sweep.png)",
    ]
    by_section = sorted(
        groups, key=lambda name: [n.split(": ")[0] for n in groups].index(name.split(": ")[0])
    )
    for section, names in itertools.groupby(by_section, key=lambda name: name.split(": ")[0]):
        lines += ["", f"## {section}", "", "| Case | Time | Memory | Error | Against | Targets |"]
        lines += ["|---|--:|--:|---|---|---|"]
        lines += [row(name.split(": ", 1)[1], groups[name], is_judged) for name in names]
    return "\n".join(lines) + "\n"


def chart(results, path):
    """Draw each large float64 case with its floor and peers. Return whether there were any."""
    groups = {
        name.split(": ")[1].removesuffix(", float64 C"): group
        for name, group in grouped(results).items()
        if name.startswith("Large tables") and name.endswith("float64 C")
    }
    if not groups:
        return False
    figure, axes = plt.subplots(figsize=(10, 1.6 + 0.3 * len(groups)), layout="constrained")
    peers = dict.fromkeys(who for group in groups.values() for who in group if who != OURS)
    styles = {"R + C": {"marker": "|", "color": "black", "s": 150, "label": "memory floor, R + C"}}
    styles[OURS] = {"marker": "o", "color": "#d62728", "s": 60, "label": OURS, "zorder": 3}
    colors = "#1f77b4", "#7f7f7f", "#2ca02c", "#9467bd", "#17becf", "#ff7f0e", "#8c564b"
    for who, marker, color in zip(peers, "s^Dv<>P", colors, strict=False):
        styles[who] = {"marker": marker, "color": color, "s": 32, "label": who}
    times = [references(group) | {OURS: group[OURS]["seconds"]} for group in groups.values()]
    for who, style in styles.items():
        points = [(1000 * each[who], y) for y, each in enumerate(times) if who in each]
        axes.scatter(*zip(*points, strict=True), **style)
    for y, each in enumerate(times):
        if rivals := [each[who] for who in peers if who in each]:
            gain = min(rivals) / each[OURS]
            axes.text(
                1.01,
                y,
                f"{gain:.{int(gain < 10)}f} x",
                va="center",
                transform=axes.get_yaxis_transform(),
            )
    axes.set_title("on the right: the gain on the fastest peer", loc="right", fontsize=9)
    axes.set(xscale="log", xlabel="milliseconds (less is better)", ylim=(len(groups) - 0.5, -0.5))
    axes.xaxis.set_major_formatter("{x:,g}")
    axes.set_yticks(range(len(groups)), groups)
    figure.suptitle(f"float64, C order. {machine(results)}", fontsize=10)
    axes.grid(alpha=0.25)
    figure.legend(loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(path, dpi=100)
    plt.close(figure)
    return True


def heat_map(results, path):
    """Draw the sweep as time over R + C. Return whether it was run."""
    cells = {}
    for group in grouped(results).values():
        if cell := group[OURS].get("notes", {}).get("cell"):
            cells[cell[0], tuple(cell[1])] = group[OURS]["seconds"] / references(group)["R + C"]
    if not cells:
        return False
    calls, shapes = list(dict.fromkeys(c for c, _ in cells)), sorted({s for _, s in cells})
    ratios = [[cells.get((call, shape), float("nan")) for shape in shapes] for call in calls]
    figure, axes = plt.subplots(figsize=(11, 1.8 + 0.32 * len(calls)), layout="constrained")
    image = axes.imshow(ratios, cmap="YlOrRd", norm=LogNorm(1, 16), aspect="auto")
    for (call, shape), ratio in cells.items():
        color = "white" if ratio > 6 else "black"
        position = shapes.index(shape), calls.index(call)
        axes.text(*position, f"{ratio:.1f}", ha="center", va="center", color=color)
    axes.set_xticks(range(len(shapes)), [f"{r:,}\nx {c:,}" for r, c in shapes], fontsize=8)
    axes.set_yticks(range(len(calls)), calls)
    axes.set_xlabel("rows x columns")
    figure.colorbar(
        image, label="time over R + C", ticks=[1, 2, 4, 8, 16], format="%g"
    ).minorticks_off()
    figure.suptitle(f"float64, each column a feature. {machine(results)}", fontsize=10)
    figure.savefig(path, dpi=100)
    plt.close(figure)
    return True
