"""The usual stack (rank-bm25) and the best one (bm25s), with sentence-transformers and a flat FAISS index.

    python stack.py index|ask|time|serve WORK BACKEND BATCH_SIZE bm25s|rank_bm25 [QUERY | QUERIES.json]

It runs in a peers' environment. WORK/stack holds chunks.json, and vectors.npy if they need not be computed.
`time` makes a pass over the queries for each line that it reads.
"""

import json
import sys
from collections import Counter
from pathlib import Path

import bm25s
import faiss
import numpy as np
import Stemmer
from backends import load_model
from rank_bm25 import BM25Okapi

DEPTH = 100
STEMMER = Stemmer.Stemmer("english")


def tokenize_texts(texts):
    return bm25s.tokenize(texts, stopwords="en", stemmer=STEMMER, return_ids=False, show_progress=False)


class Stack:
    def __init__(self, work_directory, backend, batch_size, keywords):
        self.directory = directory = Path(work_directory, "stack")
        self.batch_size = int(batch_size)
        self.pages, self.texts = zip(*json.loads((directory / "chunks.json").read_bytes()), strict=True)
        self.model = load_model(backend, Path(work_directory, "backends", backend))
        self.keywords = keywords

    def build_indexes(self):
        if (vector_file := self.directory / "vectors.npy").exists():
            vectors = np.load(vector_file)
        else:
            vectors = self.model.encode(
                list(self.texts), batch_size=self.batch_size, normalize_embeddings=True
            )
        flat = faiss.IndexFlatIP(vectors.shape[1])
        flat.add(vectors)
        faiss.write_index(flat, str(self.directory / "flat.faiss"))
        keywords = bm25s.BM25()
        keywords.index(tokenize_texts(list(self.texts)), show_progress=False)
        keywords.save(self.directory / "bm25s")

    def load_indexes(self):
        faiss.omp_set_num_threads(1)  # Otherwise its idle threads compete with torch's.
        self.flat = faiss.read_index(str(self.directory / "flat.faiss"))
        if self.keywords == "bm25s":
            self.bm25 = bm25s.BM25.load(self.directory / "bm25s")
        else:
            self.bm25 = BM25Okapi([text.lower().split() for text in self.texts])

    def search(self, query: str) -> str:
        """The ten best pages by reciprocal rank fusion, each with its best chunk."""
        vector = self.model.encode([query], normalize_embeddings=True, show_progress_bar=False)
        dense_chunks = self.flat.search(vector, DEPTH)[1][0]
        if self.keywords == "bm25s":
            keyword_chunks = self.bm25.retrieve(tokenize_texts([query]), k=DEPTH, show_progress=False)[0][0]
        else:
            keyword_chunks = np.argsort(-self.bm25.get_scores(query.lower().split()))[:DEPTH]
        scores = Counter()
        for ranking in (dense_chunks, keyword_chunks):
            scores.update({chunk: 1 / (60 + rank) for rank, chunk in enumerate(ranking.tolist(), 1)})
        best = {}
        for chunk, _ in scores.most_common():
            best.setdefault(self.pages[chunk], self.texts[chunk])
        return json.dumps(list(best.items())[:10])


def main(action, work_directory, backend, batch_size, keywords, argument=""):
    stack = Stack(work_directory, backend, batch_size, keywords)
    if action == "index":
        stack.build_indexes()
        return
    stack.load_indexes()
    if action == "ask":
        print(stack.search(argument))
    elif action == "time":
        from timing import make_timed_pass

        run_pass = make_timed_pass(stack.search, json.loads(Path(argument).read_bytes()))
        for _ in sys.stdin:
            print(run_pass(), flush=True)
    else:
        from mcp.server.fastmcp import FastMCP

        server = FastMCP("stack", log_level="WARNING")
        server.tool("search_docs", structured_output=False)(stack.search)
        server.run()


if __name__ == "__main__":
    main(*sys.argv[1:])
