"""The joint effects in plain float64 NumPy: the oracle of the device programs."""

import collections
import itertools

import numpy as np


def list_subsets(fields, sizes):
    return [subset for size in sizes for subset in itertools.combinations(fields, size)]


def residualize_term(term, codes):
    cells = np.unique(np.ravel_multi_index(codes, codes.max(1) + 1), return_inverse=True)[1]
    other_counts = np.bincount(cells)[cells] - 1
    is_repeated = other_counts > 0
    if is_repeated.sum() < 30:
        return term
    other_means = (np.bincount(cells, term)[cells] - term) / np.maximum(other_counts, 1)
    residual = term - np.clip(other_means @ term / (other_means @ other_means), 0, 1) * other_means
    return np.where(is_repeated, residual, term * (residual[is_repeated] ** 2).sum() / (term[is_repeated] ** 2).sum())


def compute_reference_effects(factors, units, coefficients, deep_logits, rows, max_term_count=300):
    """Returns (importance, standard error) by field set, most important first. `factors` is [m, d, N]."""
    factors, deep_logits = factors.astype(float), deep_logits - deep_logits.mean()
    means = factors.mean(-1)
    deviations = factors - means[..., None]
    covariances = deviations @ deviations.transpose(0, 2, 1) / factors.shape[-1]
    terms = collections.defaultdict(float)
    for unit, unit_coefficients in zip(units, coefficients, strict=True):
        for subset in list_subsets(unit, range(2, len(unit) + 1)):
            terms[subset] += unit_coefficients * means[sorted({*unit} - {*subset})].prod(0)

    def measure_term(term):
        scale = np.clip(1 + deep_logits @ term / (term @ term), 0, 4)
        signs = np.where(rows.labels > 0, -1, 1)
        rises = np.logaddexp(0, signs * (rows.logits - scale * term)) - np.logaddexp(0, signs * rows.logits)
        rise = np.average(rises, weights=rows.weights)
        error = np.linalg.norm(rows.weights * (rises - rise)) / rows.weights.sum()
        return (rise, error) if rise > 4 * error else None

    variances = {fields: terms[fields] @ covariances[list(fields)].prod(0) @ terms[fields] for fields in terms}
    effects = {}
    for fields in sorted(terms, key=variances.get, reverse=True)[:max_term_count]:
        term = terms[fields] @ deviations[list(fields)].prod(0)
        term -= term.mean()
        if measure_term(term):
            for subset in list_subsets(fields, range(1, len(fields))):
                term = residualize_term(term, rows.codes[list(subset)])
            if effect := measure_term(term):
                effects[fields] = effect
    return dict(sorted(effects.items(), key=lambda item: -item[1][0]))
