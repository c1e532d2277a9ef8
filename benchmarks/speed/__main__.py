"""Speed compared with the alternatives. Prints the tables of docs/benchmarks.md and draws its plot.

    python benchmarks/speed RAY WORK [--parts PART ...]

RAY is the BEIR directory of Ray's documentation. WORK keeps the peers' environment, the labs and the results;
a part that runs again replaces its own rows.
"""

import argparse
import os
import sys
from pathlib import Path

import edits
import features
import in_process
import large
import on_gpu
import peers
import subprocesses
from context import Context
from reporting import draw_plot, format_table

PART_FUNCTIONS = (
    peers.measure_backends,
    in_process.measure_cold_ray,
    in_process.measure_cold_git,
    in_process.measure_manuals,
    in_process.measure_warm_ray,
    in_process.measure_warm_manuals,
    in_process.measure_overhead,
    subprocesses.measure_mcp,
    subprocesses.measure_cli,
    in_process.measure_compare,
    in_process.measure_sweep,
    in_process.measure_export_size,
    features.measure_features,
    edits.measure_edit,
    large.measure_exactness,
    large.measure_linear,
    large.measure_million,
    edits.measure_million_edit,
    large.measure_rust_build,
    large.measure_rust,
    on_gpu.measure_gpu,
)
PARTS = {function.__name__.removeprefix("measure_"): function for function in PART_FUNCTIONS}

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("ray", type=Path)
parser.add_argument("work", type=Path)
parser.add_argument(
    "--parts", nargs="*", choices=PARTS, default=list(PARTS)[:-1], help="default: all but gpu"
)
parser.add_argument("--python", default=sys.executable, help="for the peers; gnosis-mcp needs conda-forge's")
parser.add_argument("--chunks", type=int, default=1_000_000, help="the size of the largest corpus")
options = parser.parse_args()

context = Context(options.work.resolve(), options.ray.resolve(), options.python, options.chunks)
context.directory.mkdir(parents=True, exist_ok=True)
os.environ["DOCMCP_MODELS"] = str(context.directory / "models")
# OpenVINO, which a peer imports, sends telemetry unless this is set.
os.environ["CI"] = "true"
for name in options.parts:
    print(f"== {name}", flush=True)
    PARTS[name](context)
rows = list(context.results.values())
print(format_table(rows))
if any("rival" in row for row in rows):
    draw_plot(rows, context.directory / "benchmarks.png")
