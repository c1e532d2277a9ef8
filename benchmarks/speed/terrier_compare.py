"""PyTerrier's Experiment on four pipelines of the best stack. It runs in a peers' environment.

    python terrier_compare.py LABELS.json WORK BACKEND BATCH_SIZE bm25s

Each retriever takes all queries in one batch, and `cache` lets the fusions reuse its results.
"""

import json
import sys
import time
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pyterrier as pt
from stack import Stack, tokenize_texts

# As on our side: a ranking has this many pages, from this many chunks.
PAGE_DEPTH, CHUNK_DEPTH = 100, 610
# A larger batch has more padding, so the fastest size depends on the machine.
BATCH_SIZES = (1, 4, 8, 32)

labels = json.loads(Path(sys.argv[1]).read_bytes())
topics = pd.DataFrame(labels["topics"], columns=["qid", "query"])
qrels = pd.DataFrame(labels["qrels"], columns=["qid", "docno", "label"])
stack = Stack(*sys.argv[2:])
stack.load_indexes()
page_of_chunk, texts = np.array(stack.pages), topics["query"].tolist()
chunk_depth = min(CHUNK_DEPTH, len(page_of_chunk))


def rank_pages(chunks, scores):
    columns = {"qid": topics["qid"].repeat(chunk_depth), "docno": page_of_chunk[chunks.ravel()]}
    frame = pd.DataFrame(columns | {"score": scores.ravel()}).drop_duplicates(["qid", "docno"])
    return pt.model.add_ranks(frame.groupby("qid").head(PAGE_DEPTH).reset_index(drop=True))


@cache
def search_keywords():
    return rank_pages(*stack.bm25.retrieve(tokenize_texts(texts), k=chunk_depth, show_progress=False))


@cache
def search_vectors(batch_size):
    vectors = stack.model.encode(texts, batch_size=batch_size, normalize_embeddings=True)
    scores, chunks = stack.flat.search(vectors, chunk_depth)
    return rank_pages(chunks, scores)


def run_experiment(batch_size):
    keywords = pt.apply.generic(lambda _: search_keywords())
    vectors = pt.apply.generic(lambda _: search_vectors(batch_size))
    reciprocal = pt.apply.generic(lambda frame: frame.assign(score=1 / (61 + frame["rank"])))
    scaled = pt.apply.generic(
        lambda frame: frame.assign(score=frame.score / frame.groupby("qid").score.transform("std"))
    )
    systems = [keywords, vectors, *((keywords >> step) + (vectors >> step) for step in (reciprocal, scaled))]
    names, measures = ["bm25", "dense", "rrf", "score"], ["ndcg_cut_10", "recip_rank", "recall_10"]
    return pt.Experiment(systems, topics, qrels, measures, names=names, baseline=0, validate="ignore")


run_experiment(BATCH_SIZES[1])  # Imports and the model's first call are not timed on either side.
seconds = {}
for batch_size in BATCH_SIZES:
    search_keywords.cache_clear()
    search_vectors.cache_clear()
    started = time.perf_counter()
    table = run_experiment(batch_size)
    seconds[batch_size] = time.perf_counter() - started
print(json.dumps({"seconds": seconds, "ndcg": table["ndcg_cut_10"].tolist()}))
