"""Jeon and Cheng's Tables 1 to 4, and Ma and others' Figure 1 and Tables 1 and 2, on real and on simulated speakers."""

from pathlib import Path

from benchmarks.papers import jeon_cheng, ma
from benchmarks.speech import build_parser
from voxsieve_engine.common.threads import limit_blas_threads
from voxsieve_engine.models.catalog import open_model

parser = build_parser(__doc__)
parser.add_argument("--only", choices=["jeon-cheng", "ma"])
parser.add_argument("--figure", type=Path, default=Path(__file__).parents[2] / "docs/ma-figure-1.png")
arguments = parser.parse_args()
with limit_blas_threads(1):
    if arguments.only != "ma":
        jeon_cheng.run_experiments(open_model(arguments.model), arguments.speech)
    if arguments.only != "jeon-cheng":
        ma.run_experiments(arguments.speech, arguments.figure)
