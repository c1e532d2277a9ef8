"""The best stack on a GPU: html-to-markdown, bm25s, sentence-transformers in fp16 and FAISS-GPU.

python gpu_stack.py HTML_DIRECTORY OUTPUT_DIRECTORY MODEL BATCH_SIZE
"""

import json
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

CHUNK_CHARACTERS = 1000
DEPTH = 600  # chunks per retriever, so that they cover 100 pages


def convert_page(path):
    """The page's paragraphs as Markdown, packed into (page, text) chunks."""
    from html_to_markdown import convert

    chunks = [""]
    for paragraph in convert(path.read_text("utf-8", errors="replace")).content.split("\n\n"):
        if chunks[-1] and len(chunks[-1]) + len(paragraph) > CHUNK_CHARACTERS:
            chunks.append("")
        chunks[-1] += paragraph + "\n\n"
    return [(str(path), text) for text in chunks]


def load_model(class_name, directory):
    import sentence_transformers

    model_class = getattr(sentence_transformers, class_name)
    return model_class(str(directory), device="cuda", model_kwargs={"dtype": "float16"})


class GpuStack:
    def __init__(self, chunks, encoder, batch_size):
        import bm25s
        import faiss
        import Stemmer

        self.pages, self.texts = zip(*chunks, strict=True)
        self.encoder, stemmer = encoder, Stemmer.Stemmer("english")
        self.tokenize = lambda texts: bm25s.tokenize(texts, stemmer=stemmer, show_progress=False)
        vectors = encoder.encode(list(self.texts), batch_size=batch_size, normalize_embeddings=True)
        self.resources = faiss.StandardGpuResources()
        self.flat = faiss.GpuIndexFlatIP(self.resources, vectors.shape[1])
        self.flat.add(vectors.astype("float32"))
        self.bm25 = bm25s.BM25()
        self.bm25.index(self.tokenize(list(self.texts)), show_progress=False)

    def save_indexes(self, directory):
        import faiss

        faiss.write_index(faiss.index_gpu_to_cpu(self.flat), str(directory / "flat.faiss"))
        self.bm25.save(directory / "bm25s")
        (directory / "chunks.json").write_text(json.dumps([self.pages, self.texts]))

    def search(self, query, reranker, candidate_count, batch_size):
        """Reciprocal rank fusion, then the reranker on each candidate page's best chunk."""
        vector = self.encoder.encode([query], normalize_embeddings=True).astype("float32")
        keyword_chunks = self.bm25.retrieve(self.tokenize([query]), k=DEPTH, show_progress=False)[0][0]
        scores = Counter()
        for ranking in (self.flat.search(vector, DEPTH)[1][0], keyword_chunks):
            scores.update({chunk: 1 / (60 + rank) for rank, chunk in enumerate(ranking.tolist(), 1)})
        text_by_page = {}
        for chunk, _ in scores.most_common():
            text_by_page.setdefault(self.pages[chunk], self.texts[chunk])
        return reranker.rank(query, list(text_by_page.values())[:candidate_count], batch_size=batch_size)


def main(html_directory, output_directory, model_directory, batch_size):
    with ProcessPoolExecutor() as pool:
        pages = pool.map(convert_page, Path(html_directory).rglob("*.html"), chunksize=16)
        chunks = [chunk for page in pages for chunk in page]
    stack = GpuStack(chunks, load_model("SentenceTransformer", model_directory), int(batch_size))
    stack.save_indexes(Path(output_directory))
    print(len(chunks))


if __name__ == "__main__":
    main(*sys.argv[1:])
