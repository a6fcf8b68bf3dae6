"""python -m benchmarks.aggregation [--shared DIR] [--permsc-python PATH] [--only PART ...] [--quick]"""

import argparse
import sys
from pathlib import Path

from . import anytime, exact, overheads
from .elections import build_mallows_cells, load_preflib_cells

PARTS = ("igraph", "permsc", "anytime", "overheads")


def main() -> None:
    parser = argparse.ArgumentParser(description="Time rank aggregation beside its peers.")
    parser.add_argument("--shared", type=Path, default=Path("../shared"), help="holds simulate.py and data/")
    parser.add_argument("--permsc-python", type=Path, help="an interpreter that has permsc 0.0.6")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--quick", action="store_true", help="small elections only")
    options = parser.parse_args()
    if not (options.shared / "simulate.py").is_file():
        parser.error(f"{options.shared} has no simulate.py; pass its directory as --shared")
    if "permsc" in options.only and not options.permsc_python:
        parser.error("the permsc part needs --permsc-python; or choose other parts with --only")
    sys.path.append(str(options.shared))
    sys.stdout.reconfigure(line_buffering=True)
    from simulate import mallows

    if {"igraph", "permsc"} & set(options.only):
        max_items = 20 if options.quick else sys.maxsize
        suites = {
            "Mallows (simulated)": build_mallows_cells(mallows, max_items),
            "PrefLib": load_preflib_cells(options.shared / "data/ranking/preflib", max_items),
        }
        for title, cells in suites.items():
            if "igraph" in options.only:
                exact.compare_with_igraph(title, cells)
            if "permsc" in options.only:
                exact.compare_with_permsc(title, cells, options.permsc_python)
    if "anytime" in options.only:
        anytime.compare_with_bioconsert(mallows, options.quick)
        anytime.measure_time_limit_accuracy(mallows)
    if "overheads" in options.only:
        overheads.measure_large_inputs()
        overheads.measure_cold_start()


main()
