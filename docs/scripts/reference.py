"""Print docs/reference.md from the docstrings."""

import inspect
import re

import fastscale as fs

SECTIONS = {
    "Linear scalers": "scale zscore minmax_scale maxabs_scale mean_normalize robust_scale "
    "normalize",
    "Quantiles": "nanquantile winsorize squash_scale quantile_transform rank_transform "
    "quantile_normalize",
    "Logs and powers": "log1p asinh log_scale power_transform boxcox inv_boxcox yeojohnson",
    "Sigmoid and softmax": "expit logit softmax log_softmax",
    "Rolling windows": "rolling.standard rolling.minmax rolling.robust rolling.rank rolling.Stream "
    "rolling.Stream.update",
    "Fitting": " ".join(f"fit.{name}" for name in fs.fit.__all__),
    "Maps": "LinearMap LinearMap.of LinearMap.transform LinearMap.inverse_transform "
    "LinearMap.to_frame ClipMap SquashMap Log1pMap AsinhMap LogMap PowerMap QuantileMap Plan "
    "Plan.transform Plan.inverse_transform Plan.to_frame Interval",
    "Summaries": "Moments Moments.of Moments.merge Moments.var Moments.std Extrema Extrema.of "
    "QuantileSketch QuantileSketch.of QuantileSketch.quantile PowerProfile PowerProfile.of",
    "Estimators": "StandardScaler StandardScaler.to_map StandardScaler.to_sklearn MinMaxScaler "
    "MaxAbsScaler MeanNormalizer RobustScaler SquashingScaler Winsorizer LogScaler "
    "PowerTransformer QuantileTransformer QuantileNormalizer Normalizer PlanTransformer "
    "GroupScaler GroupScaler.inverse_transform from_sklearn patch_sklearn unpatch_sklearn",
    "Exports": "export.function export.torch export.onnx export.register_skl2onnx "
    "export.polars export.sql",
    "Files, threads and compiling": "save load set_num_threads get_num_threads warmup",
}
INTRODUCTION = """# Reference

Every name on this page is an attribute of `fastscale`, and `sigmoid` is another name for `expit`.
[The contract](contract.md) holds for all of them.

*Data* means an array-like, a sparse matrix, a frame, an array on disk, a lazy collection or an
iterator of batches. A *map* is a fitted transform. Every map has `transform` and
`inverse_transform`, and `map[key]` picks out one feature or a list of them. A *summary* holds the
statistics that a map is fitted from, and has `merge`. Maps and summaries also have the attributes
`axis`, `names` and `shape`. They come from fits, and not from their constructors. The scalers among
the estimators have `to_map` and `to_sklearn`.

The examples assume `import numpy as np, pandas as pd, fastscale as fs`.

`python docs/scripts/reference.py > docs/reference.md` writes this page from the docstrings."""


def signature(member):
    if inspect.isclass(member) and not hasattr(member, "fit") and member is not fs.rolling.Stream:
        return ""
    parameters = [p for p in inspect.signature(member).parameters.values() if p.name != "self"]
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))


def markdown(docstring):
    summary, *sections = re.split(r"\n\n(\w+)\n-+\n", docstring.replace("``", "`"))
    parts = [summary]
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        if title == "Examples":
            parts.append(f"```pycon\n{body}\n```")
            continue
        entries = []
        for entry in re.split(r"\n(?=\S)", body):
            head, _, text = entry.partition("\n")
            name, _, kind = head.partition(" : ")
            lead = f"`{name}`" if kind or title in ("Parameters", "Attributes") else name
            entries.append(
                f"- {lead}{f' ({kind})' * bool(kind)}{': ' * bool(text)}{' '.join(text.split())}"
            )
        parts += [f"{title}:", "\n".join(entries)]
    return "\n\n".join(parts)


def with_links(text):
    """Make a link of each "As for `name`"."""
    documented = " ".join(SECTIONS.values()).split()

    def link(match):
        name = match[2].removeprefix("fastscale.")
        target = next(n for n in (name, f"export.{name}", f"LinearMap.{name}") if n in documented)
        return f"{match[1]}[`{name}`](#{target.replace('.', '').lower()})"

    return re.sub(r"([Aa]s\s+for\s+)`(?!np\.)([\w.]+)`", link, text)


def main():
    print(INTRODUCTION)
    for title, names in SECTIONS.items():
        print(f"\n## {title}")
        for name in names.split():
            member = fs
            for part in name.split("."):
                member = getattr(member, part)
            call = f"`{name}{signature(member)}`\n\n" if signature(member) else ""
            print(f"\n### {name}\n\n{call}{with_links(markdown(inspect.getdoc(member)))}")


if __name__ == "__main__":
    main()
