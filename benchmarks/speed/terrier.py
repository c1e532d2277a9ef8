"""A sweep of fusion weights with PyTerrier's Experiment. It runs in the peers' environment.

    python terrier.py SWEEP.json

Retrieval is already done, and its results are joined into one frame of features. That spares it the work
of `w1 * a + w2 * b`, which joins the frames again for every configuration.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyterrier as pt


def make_weighted_sum(weights):
    return (
        pt.apply.doc_score(
            lambda frame: frame[feature_names].to_numpy() @ np.array(weights), batch_size=10**7
        )
        % 10
    )


sweep = json.loads(Path(sys.argv[1]).read_bytes())
feature_names = [f"arm{index}" for index in range(len(sweep["weights"][0]))]
topics = pd.DataFrame(sweep["topics"], columns=["qid", "query"])
qrels = pd.DataFrame(sweep["qrels"], columns=["qid", "docno", "label"])
features = pt.Transformer.from_df(pd.DataFrame(sweep["features"], columns=["qid", "docno", *feature_names]))

started = time.perf_counter()
systems = [features >> make_weighted_sum(weights) for weights in sweep["weights"]]
names = list(map(str, range(len(systems))))
table = pt.Experiment(systems, topics, qrels, ["ndcg_cut_10"], names=names, plan="tree", validate="ignore")
print(json.dumps({"seconds": time.perf_counter() - started, "best": table["ndcg_cut_10"].max()}))
