"""One stage bound to a corpus. It is prepared on first use, and again when a file that it read changes."""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from docmcp_lab.core.errors import StageError
from docmcp_lab.retrieval.contracts import Ranker, RankRequest, StageResult, TextRanker
from docmcp_lab.retrieval.execution.outputs import CandidateRanker, normalize_output
from docmcp_lab.retrieval.index.corpus import Corpus
from docmcp_lab.retrieval.pipeline import Pipeline

if TYPE_CHECKING:
    from docmcp_lab.retrieval.user_code.dependencies import FileDependencies


class PreparedStage:
    """`own_directories` hold indexes and models, which are not dependencies of a user's stage.

    An export passes none: its files never change, so dependencies are not tracked.
    """

    def __init__(self, pipeline: Pipeline, corpus: Corpus, own_directories: Sequence[Path]) -> None:
        self._pipeline = pipeline
        self._corpus = corpus
        self._own_directories = own_directories
        self._ranker: Ranker | None = None
        self._lock = threading.Lock()
        # What a user's stage has read since it was prepared.
        self.dependencies: FileDependencies | None = None

    def get_ranker(self) -> Ranker:
        # Any thread may run the stage, and it must read the keys of its own lab.
        self._corpus.models.variables.activate()
        with self._lock:
            if self.dependencies and self.dependencies.has_changed():
                self.dependencies.unload_modules()
                self._ranker = None
            if self._ranker is None:
                self.dependencies = self._create_dependencies()
                create = self._create_ranker
                self._ranker = self.dependencies.record(create) if self.dependencies else create()
            return self._ranker

    def compute_results(self, requests: Sequence[RankRequest]) -> Iterator[StageResult]:
        ranker, concurrency = self.get_ranker(), self._pipeline.traits.concurrency
        if concurrency > 1 and len(requests) > 1:
            with ThreadPoolExecutor(concurrency) as pool:
                yield from pool.map(lambda request: next(self.compute_results([request])), requests)
        elif self.dependencies:
            outputs = self.dependencies.record_iteration(partial(ranker.rank_batch, requests))
            yield from map(self.normalize_output, outputs, requests, strict=True)
        else:
            yield from map(self.normalize_output, ranker.rank_batch(requests), requests, strict=True)

    def normalize_output(self, output: object, request: RankRequest) -> StageResult:
        """Turn the stage's output into a result whose ranking is sorted, filtered, cut and read-only."""
        ranking = output.ranking if isinstance(output, StageResult) else output
        inputs = () if self._pipeline.traits.lazy_inputs else request.inputs
        if inputs and ranking is inputs[0].ranking:
            head = inputs[0].ranking.take(slice(request.depth))
            return output._replace(ranking=head) if isinstance(output, StageResult) else StageResult(head)
        try:
            allowed, is_retriever = request.context.allowed, not self._pipeline.inputs
            result = normalize_output(
                output, self._corpus, allowed, request.depth, infer_passages=is_retriever
            )
        except StageError as error:
            raise StageError(
                f"The stage {self._pipeline.name} failed on {request.text[:60]!r}: {error}"
            ) from None
        for array in result.ranking:
            array.setflags(write=False)
        return result

    def _create_dependencies(self) -> FileDependencies | None:
        if self._pipeline.definition.built_in or not self._own_directories:
            return None
        from docmcp_lab.retrieval.user_code.dependencies import FileDependencies

        source, settings = self._pipeline.definition.source, self._pipeline.settings
        return FileDependencies(source, settings.values(), self._own_directories)

    def _create_ranker(self) -> Ranker:
        name, input_count = self._pipeline.name, len(self._pipeline.inputs)
        prepared = self._pipeline.definition.create(self._corpus, self._pipeline.settings)
        ranker = TextRanker(prepared) if callable(prepared) else prepared
        if not isinstance(ranker, Ranker):
            raise StageError(
                f"The stage {name} returned {ranker!r}. It must return its rank(query) function."
            )
        if self._pipeline.traits.rewrites_query:
            if input_count != 1:
                raise StageError(
                    f"The rewriter {name} must precede one pipeline, as in `{name}() >> bm25()`."
                )
        elif input_count == 1 and not ranker.accepts_inputs(1) and ranker.accepts_inputs(0):
            return CandidateRanker(ranker, self._corpus)
        elif not ranker.accepts_inputs(input_count):
            raise StageError(
                f"The stage {name} cannot take {input_count} inputs. A retriever takes none, a reranker one "
                f"(`bm25() >> {name}()`), and a fusion several (`fuse(bm25(), dense())`)."
            )
        return ranker
