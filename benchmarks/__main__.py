"""Time sparsedispatch beside its peers, each in its own process, and check that the results agree.

python -m benchmarks                            the main table
python -m benchmarks add sqrt --peers scipy     some of it
python -m benchmarks add --report variants      another report
python -m benchmarks --report all --matrices FOLDER --publish
"""

import argparse
import functools
import sys
from pathlib import Path

from sparsedispatch import get_config

from . import publish, reports
from .cases import CASES
from .libraries import MODULES, OURS

_PAGE = Path(__file__).resolve().parents[1] / "docs" / "performance.md"
# These are programs of their own too, with more options: python -m benchmarks.sweep -h
_PROGRAMS = ("programs", "training", "graphs", "sweep", "small_calls", "new_operators", "files", "first_run")
_REPORTS = ("main", "resources", "variants", "real", *_PROGRAMS)


def _arguments(argv: list[str] | None) -> argparse.Namespace:
    names, peers = [case.name for case in CASES], [name.lower() for name in MODULES if name != OURS]
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help=f"any of: {' '.join(names)} (default: all)")
    add("--peers", nargs="*", choices=peers, default=peers, help="the libraries to compare with")
    add("--report", nargs="+", choices=[*_REPORTS, "all"], default=["main"])
    add("--matrices", type=Path, metavar="FOLDER", help="Matrix Market files for the report `real`")
    add("--threads", type=int, default=get_config()["threads"], help="for each library")
    add("--seconds", type=float, default=0.4, help="spent on each time in the main table")
    add(
        "--publish", nargs="?", type=Path, const=_PAGE, metavar="PAGE",
        help="write the figures into PAGE (default: docs/performance.md), and the chart beside it",
    )  # fmt: skip
    args = parser.parse_args(argv)
    if "all" in args.report:
        args.report = [name for name in _REPORTS if name != "real" or args.matrices]
    if unknown := [name for name in args.cases if name not in names]:
        parser.error(f"no case is named {unknown[0]}; the cases are {' '.join(names)}")
    if "real" in args.report and not (args.matrices and any(args.matrices.glob("*.mtx*"))):
        parser.error("the report `real` needs --matrices, a folder with .mtx files")
    if args.publish == _PAGE and args.cases:
        parser.error("the published tables list every case: name another PAGE, or no CASE")
    if args.threads < 1 or args.seconds <= 0:
        parser.error("--threads and --seconds must be positive")
    if {"variants", "real"} & set(args.report):
        args.peers = [*args.peers, "scipy"]
    return args


def main(argv: list[str] | None = None) -> int:
    """Return 1 if a library failed or disagreed. A missing peer is only reported."""
    args = _arguments(argv)
    cases = [case for case in CASES if case.name in args.cases or not args.cases]
    modules = {name: module for name, module in MODULES.items() if name == OURS or name.lower() in args.peers}
    makers = {
        "main": reports.main,
        "resources": reports.resources,
        "variants": reports.variants,
        "real": functools.partial(reports.real, folder=args.matrices),
        **{name: functools.partial(reports.of_program, name) for name in _PROGRAMS},
    }
    with reports.Session(modules, cases, args.threads, args.seconds) as session:
        for name in args.report:
            text = makers[name](session)
            print(f"\n{text}\n", flush=True)
            if args.publish:
                publish.write_section(args.publish, name, text)
        if args.publish and "main" in args.report:
            bars = [(row.case.title, row.speed) for row in session.rows() if row.speed]
            args.publish.with_suffix(".svg").write_text(publish.chart(bars), "utf-8")
    for problem in session.problems:
        print(problem, file=sys.stderr)
    return int(bool(session.problems))


if __name__ == "__main__":
    sys.exit(main())
