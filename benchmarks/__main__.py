"""Run `measure()` of each area in `benchmarks/areas/`, or of those named, and print one table."""

import argparse
import importlib
import sys
from pathlib import Path

from benchmarks.harness import OPTIONS, Row


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def cells(row: Row) -> list[str]:
    compared = row.baseline is not None
    unit = "×" if compared else f" {row.unit}"
    bounds = [("≤", row.at_most), ("≥", row.at_least)]
    target = ", ".join(f"{sign} {bound:g}{unit}" for sign, bound in bounds if bound is not None)
    return [
        row.name,
        f"{number(row.value)} {row.unit}",
        "" if row.baseline is None else f"{number(row.baseline)} {row.unit} ({row.against})",
        f"{number(row.figure)}×" if compared else "",
        target + (" **missed**" if row.missed else ""),
    ]


def main() -> None:
    known = sorted(path.stem for path in (Path(__file__).parent / "areas").glob("[a-z]*.py"))
    parser = argparse.ArgumentParser("scripts/bench")
    parser.add_argument("areas", nargs="*", metavar="AREA")
    parser.add_argument("--locomo", type=Path, help="a folder of conversations, for `recall`")
    parser.add_argument("--model", help="search.model, if not the default")
    parser.parse_args(namespace=OPTIONS)
    if unknown := set(OPTIONS.areas) - set(known):
        sys.exit(f"no area {', '.join(sorted(unknown))}; choose from {', '.join(known)}")
    print("| Area | What | anyrt | Baseline | Ratio | Target |\n|---|---|---|---|---|---|")
    for area in OPTIONS.areas or known:
        for row in importlib.import_module(f"benchmarks.areas.{area}").measure():
            print("|", " | ".join([area, *cells(row)]), "|", flush=True)


if __name__ == "__main__":
    main()
