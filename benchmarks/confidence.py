"""Fits the settings of `confidence()`, and tests them on each set with a fit on the other sets alone."""

import numpy as np
from labelled_sets import ALL, LabelledSet, create_parser, print_row
from sklearn.linear_model import LogisticRegression

from docmcp_lab import confidence, definitions, dense, fuse
from docmcp_lab.retrieval.index.query_analyzer import QueryAnalyzer

# These four answer some of each other's questions, so they do not count as unrelated.
PYTHON = {"ray", "conala", "pandas-api", "django-guides"}
UNRELATED_SAMPLE_SIZE = 90
FALSE_POSITIVE_RATE = 0.03


def extract_features(dataset: LabelledSet, texts: list[str]) -> np.ndarray:
    """For each text: closeness, the share of known terms, and whether it needs no estimate."""
    retriever = dataset.lab.engine.get_retriever(fuse(dense(), definitions()) >> confidence())
    analyze, contexts = QueryAnalyzer(retriever.corpus), list(map(retriever.create_context, texts))
    rows = [
        (result.features["closeness"], analyze(context).known_share, result.features["confidence"] == 1)
        for context, result in zip(contexts, retriever.rank_batch(contexts), strict=True)
    ]
    return np.reshape(rows, (-1, 3))


def fit_settings(answerable: list[np.ndarray], unrelated: list[np.ndarray]) -> np.ndarray:
    """Each set counts equally. The bias flags FALSE_POSITIVE_RATE of the answerable queries."""
    groups = answerable + unrelated
    sizes = list(map(len, groups))
    features, is_answerable = (
        np.vstack(groups)[:, :2],
        np.repeat(np.arange(len(groups)) < len(answerable), sizes),
    )
    shares = np.repeat(np.mean(sizes) / np.array(sizes), sizes)
    slopes = LogisticRegression(C=100).fit(features, is_answerable, shares).coef_[0]
    odds = np.where(np.vstack(groups)[:, 2], np.inf, features @ slopes)
    threshold = np.quantile(
        odds[is_answerable], FALSE_POSITIVE_RATE, weights=shares[is_answerable], method="inverted_cdf"
    )
    return np.append(slopes, -threshold)


def compute_flagged_rate(set_features: np.ndarray, settings: np.ndarray) -> float:
    weak = (set_features[:, :2] @ settings[:2] + settings[2] < 0) & (set_features[:, 2] == 0)
    return weak.mean() if len(weak) else np.nan


def main() -> None:
    options = create_parser(__doc__).parse_args()
    sets = [LabelledSet(name, options.sets, options.labs) for name in ALL]
    texts_by_set = {dataset.name: [query.text for query in dataset.qrels.queries] for dataset in sets}
    samples_by_set = {
        name: np.random.default_rng(0).permutation(texts)[:UNRELATED_SAMPLE_SIZE].tolist()
        for name, texts in texts_by_set.items()
    }
    set_features = []
    for dataset in sets:
        others = [name for name in ALL if name != dataset.name and not {name, dataset.name} <= PYTHON]
        unrelated = [text for name in others for text in samples_by_set[name]]
        unanswerable = [query.text for query in dataset.qrels.unanswerable]
        set_features.append(
            [
                extract_features(dataset, texts)
                for texts in (texts_by_set[dataset.name], unrelated, unanswerable)
            ]
        )

    def fit_on_sets(parts: list[list[np.ndarray]]) -> np.ndarray:
        return fit_settings([part[0] for part in parts], [np.vstack(part[1:]) for part in parts])

    print("closeness, known and bias fitted on all sets:", fit_on_sets(set_features).round(1))
    print_row("Flagged", "answerable", "unrelated", "unanswerable")
    shares = []
    for index, name in enumerate(ALL):
        settings = fit_on_sets(set_features[:index] + set_features[index + 1 :])
        shares.append([compute_flagged_rate(part, settings) for part in set_features[index]])
        print_row(f"`{name}`", *shares[-1])
    print_row("mean", *np.nanmean(shares, axis=0))


if __name__ == "__main__":
    main()
