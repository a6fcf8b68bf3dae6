"""Quality metrics of an order, given the true score of each item."""

import numpy as np


def compute_kendall_tau(order, true_scores):
    """Return Kendall's tau over the pairs whose `true_scores` differ, so that ties are ignored."""
    ranked = np.asarray(true_scores, dtype=float)[order]
    signs = np.triu(np.sign(ranked[:, None] - ranked))
    return signs.sum() / np.count_nonzero(signs)


def compute_ndcg_at_10(order, grades, ideal_grades):
    """Return nDCG@10 from 0 to 100, with the grade as the gain, as in trec_eval."""

    def compute_dcg(ranked):
        return sum(grade / np.log2(rank + 2) for rank, grade in enumerate(ranked[:10]))

    return 100 * compute_dcg([grades[position] for position in order]) / compute_dcg(sorted(ideal_grades, reverse=True))
