"""Compares multilingual embedding models on the German translation of the Debian Administrator's Handbook.

    python benchmarks/multilingual /usr/share/doc/debian-handbook/html/de-DE LAB

The pages are in the Debian package debian-handbook. The queries are model-labelled: each was written for one
page, from its title, before any search was run.
"""

import sys
from pathlib import Path

from docmcp_lab import Lab, bm25, default_pipeline, dense

MODELS = {
    "107m": "ibm-granite/granite-embedding-107m-multilingual",
    "97m-r2": "ibm-granite/granite-embedding-97m-multilingual-r2",
}

pages_directory, lab_directory = sys.argv[1:]
lab, queries = Lab(lab_directory), Path(__file__).with_name("queries.jsonl")
lab.pipeline = bm25()
lab.add("handbook", pages_directory)
for create_pipeline in (dense, default_pipeline):
    pipelines = {label: create_pipeline(model=model) for label, model in MODELS.items()}
    print(create_pipeline.__name__, lab.compare(pipelines | {"bm25": bm25()}, queries), sep="\n")
