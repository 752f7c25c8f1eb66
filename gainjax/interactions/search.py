"""A search of the training rows for field sets with a joint effect, to start the gates from.

The gradient of a gate only sees products of embeddings that exist, and an embedding only learns a product
whose gates are open. The search breaks that circle with a small stand-in: a logistic model of main effects
to which products of one number per value, that is units of width one, are added order by order.

Screening, extending and fitting run in threads. Sums by code are sparse matrix operations, which release the GIL
throughout, unlike `np.bincount`. The results do not depend on the thread count.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse

from gainjax.interactions.codes import FieldSet, rank_values, sum_products
from gainjax.threads import map_in_threads

HELD_OUT = 0.2  # a product is kept only if it also predicts rows that it was not fitted on
SIGNIFICANT = 4.0  # standard deviations
MOST_FITS = 40  # per order, for extended sets and for screened ones
FIT_BATCH_SIZE = 8  # products fitted concurrently to the same residuals, and then confirmed in order
SCREEN_BATCH_SIZE = 16  # sets per thread task
PRIOR_ROWS = 100.0  # the ridge penalty on a value's number, in rows of average information
SCREENED_SETS = 10_000  # the most sets of one order to screen, and …
SCREENED_ROWS = 400_000_000  # … the most rows to visit in doing so

Product = dict[int, np.ndarray]  # for each field of a set, a number per value


class Found(NamedTuple):
    """`gain` is the fall in held-out logloss from the product, after all that were found before it."""

    product: Product
    gain: float

    @property
    def fields(self) -> FieldSet:
        return tuple(sorted(self.product))


def search(codes: np.ndarray, labels: np.ndarray, weights: np.ndarray, highest_order: int, seed: int) -> list[Found]:
    """The sets that stand out from noise, largest gain first. The rows of `codes` [m, N] must be in random order."""
    if len(np.unique(labels[weights > 0][: int(len(labels) * (1 - HELD_OUT))])) < 2:
        return []
    model = StandIn(codes, labels, weights, np.random.default_rng(seed))
    found: list[Found] = []
    products: list[Product] = []
    for order in range(2, highest_order + 1):
        parents, products = products, []
        for starts, sweeps in ((model.extensions(parents), 3), (model.screen(order), 12)):  # random starts need more
            candidates = itertools.islice(_new_sets(starts, {item.fields for item in found}), MOST_FITS)
            while batch := list(itertools.islice(candidates, FIT_BATCH_SIZE)):
                adopted = model.fit_and_adopt(batch, sweeps)
                found += adopted
                products += [item.product for item in adopted]
    return sorted(found, key=lambda item: -item.gain)


def _new_sets(products: Iterator[Product], seen: set[FieldSet]) -> Iterator[Product]:
    for product in products:
        if (fields := tuple(sorted(product))) not in seen:
            seen.add(fields)
            yield product


class RowGroups(NamedTuple):
    """Rows that agree on a set of fields: each fitted row's group index, and by field each group's code."""

    indices: np.ndarray
    codes: dict[int, np.ndarray]


class FieldSums:
    """Sums of the residuals and curvatures of rows, or of groups of rows, by the code of one field."""

    def __init__(self, codes: np.ndarray, size: int, residual: np.ndarray, curvature: np.ndarray, row_count: int):
        offsets, self.row_count = np.arange(len(codes) + 1), row_count
        self.residual, self.curvature = (
            scipy.sparse.csc_array((data, codes, offsets), (size, len(codes))) for data in (residual, curvature)
        )

    def compute_derivatives(self, others: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """Returns the slope, curvature and ridge for the field's numbers, when they multiply `others`."""
        slope, curvature = (self.residual @ others).astype(float), (self.curvature @ np.square(others)).astype(float)
        return slope, curvature, PRIOR_ROWS * curvature.sum() / self.row_count + 1e-12

    def solve_numbers(self, others: np.ndarray) -> tuple[np.ndarray, float]:
        """Returns the Newton step from zero for the field's numbers, and its significance in standard deviations."""
        slope, curvature, ridge = self.compute_derivatives(others)
        slope -= curvature * (slope.sum() / (curvature.sum() + 1e-12))  # exclude what `others` explains alone
        numbers, _, score = newton_step(slope, curvature, ridge)
        return numbers.astype(np.float32), score


def sum_by_code(codes: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    """Returns `np.bincount(codes, values, size)` in the type of `values`, without holding the GIL."""
    return scipy.sparse.csr_array((values, codes, np.array([0, len(codes)], codes.dtype)), (1, size)).toarray()[0]


def newton_step(slope: np.ndarray, curvature: np.ndarray, ridge: float) -> tuple[np.ndarray, float, float]:
    """A step for each cell, the fall in their loss beyond what noise would give, and that in standard deviations."""
    steps, trust = slope / (curvature + ridge), curvature / (curvature + ridge)
    excess = sum_products(steps, slope) - trust.sum()
    return steps, excess / 2, excess / math.sqrt(2 * sum_products(trust, trust) + 1e-12)


class StandIn:
    """The model so far, kept as each row's logit and the slope and curvature of its logloss."""

    def __init__(self, codes: np.ndarray, labels: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> None:
        self.codes, self.rng = np.ascontiguousarray(codes, np.int64), rng
        self.labels, self.weights = labels.astype(np.float32), (weights / weights.mean()).astype(np.float32)
        self.sizes = codes.max(1) + 1
        self.agreement = np.array([np.square(np.bincount(code) / len(code)).sum() for code in self.codes])
        self.fitted = slice(int(len(labels) * (1 - HELD_OUT)))
        self.held_out = slice(self.fitted.stop, None)
        rate = np.average(labels, weights=weights)
        self.logit = np.zeros(len(labels), np.float32)
        self._add(np.log(rate / (1 - rate)))
        self.main_effects = [np.zeros(size) for size in self.sizes]
        self._fit_main_effects()

    def _fit_main_effects(self) -> None:
        ones = np.ones(self.fitted.stop, np.float32)
        for field, effects in enumerate(self.main_effects):
            slope, curvature, ridge = self._build_field_sums(field).compute_derivatives(ones)
            step = (slope - ridge * effects) / (curvature + ridge)
            effects += step
            self._add(step.astype(np.float32).take(self.codes[field]))

    def _add(self, effect: np.ndarray) -> None:
        self.logit += effect
        probability = (1 + np.tanh(self.logit / 2)) / 2
        self.residual = self.weights * (self.labels - probability)
        self.curvature = self.weights * probability * (1 - probability)

    def _build_field_sums(self, field: int) -> FieldSums:
        rows = self.fitted
        return FieldSums(
            self.codes[field, rows], self.sizes[field], self.residual[rows], self.curvature[rows], rows.stop
        )

    def _values(self, product: Product, rows: slice) -> np.ndarray:
        return functools.reduce(np.multiply, (x.take(self.codes[field, rows]) for field, x in product.items()))

    def extensions(self, parents: Sequence[Product]) -> Iterator[Product]:
        """Products of a known one and one more field that explain part of the residual, best first."""
        if not parents:
            return
        parent_values = list(map_in_threads(functools.partial(self._values, rows=self.fitted), parents))

        def extend_parents(field: int) -> list[tuple[float, Product]]:
            sums = self._build_field_sums(field)
            return [
                (score, {**parent, field: numbers})
                for parent, values in zip(parents, parent_values, strict=True)
                if field not in parent
                for numbers, score in [sums.solve_numbers(values)]
                if score > SIGNIFICANT
            ]

        scored = itertools.chain.from_iterable(map_in_threads(extend_parents, range(len(self.codes))))
        yield from (product for _, product in sorted(scored, key=lambda item: -item[0]))

    def screen(self, order: int) -> Iterator[Product]:
        """Random starts for sets in which rows that agree on every field have like residuals, best first.

        This finds a set that shows nothing at lower orders. The score is `Σ r_a·r_b` over such pairs of rows,
        over its spread under noise. Pairs grow with the square of the rows, so few rows are enough.
        """
        agreement = self.agreement
        # Where there are too many sets, keep to the fields on which rows agree most, where the test has most power.
        fields = [int(field) for field in np.argsort(-agreement) if agreement[field] < 1]
        while math.comb(len(fields), order) > SCREENED_SETS:
            fields.pop()
        sets = list(itertools.combinations(sorted(fields), order))
        if not sets or (order > 3 and len(fields) < len(self.codes)):
            return
        self._fit_main_effects()  # one left over would make every set that holds its field stand out
        rows = slice(min(self.fitted.stop, SCREENED_ROWS // len(sets)))
        # A sum of random 16-bit keys, wrapping around, hashes a combination of values.
        keys = {f: self.rng.integers(0, 2**16, self.sizes[f], np.uint16).take(self.codes[f, rows]) for f in fields}

        def score(members: FieldSet, residual: np.ndarray) -> float:
            hashes = functools.reduce(np.add, (keys[field] for field in members))
            cells = sum_by_code(hashes.astype(np.int32), residual, 2**16)
            return (float(np.square(cells).sum()) - 1) / math.sqrt(2 * (agreement[list(members)].prod() + 2**-16))

        def unit_residual() -> np.ndarray:
            residual = self.residual[rows] - self.residual[rows].mean()
            return residual / (np.sqrt(np.square(residual).sum()) + 1e-12)

        def score_batch(start: int) -> list[float]:
            return [score(members, residual) for members in sets[start : start + SCREEN_BATCH_SIZE]]

        residual = unit_residual()
        scores = np.concatenate(list(map_in_threads(score_batch, range(0, len(sets), SCREEN_BATCH_SIZE))))
        for index in np.argsort(-scores)[: np.count_nonzero(scores > SIGNIFICANT)]:
            if score(sets[index], unit_residual()) > SIGNIFICANT:  # an earlier find may have explained it
                yield {field: self.rng.normal(size=self.sizes[field]).astype(np.float32) for field in sets[index]}

    def fit_and_adopt(self, starts: Sequence[Product], sweep_count: int) -> list[Found]:
        """Fits products concurrently, and then adds to the model, in order, those that the held-out rows confirm."""

        def fit_start(start: Product) -> tuple[Product, RowGroups]:
            groups = self._group_rows([*start])
            return self._fit_product(start, groups, sweep_count), groups

        adopted: list[Found] = []
        for product, groups in list(map_in_threads(fit_start, starts)):
            step, gain = self._confirm_product(product)
            if gain and adopted:  # the residuals have changed since the fit
                product = self._fit_product(product, groups, sweep_count=1)
                step, gain = self._confirm_product(product)
            if gain:
                self._add(min(step, 1) * self._values(product, slice(None)))
                adopted.append(Found(product, gain))
        return adopted

    def _group_rows(self, fields: Sequence[int]) -> RowGroups:
        keys = self.codes[fields[0], self.fitted]
        for field in fields[1:]:  # with an odd radix, an overflow leaves a hash of all fields
            keys = keys * (self.sizes[field] | 1) + self.codes[field, self.fitted]
        indices = rank_values(keys)
        representatives = np.empty(indices.max() + 1, np.int64)
        representatives[indices] = np.arange(len(indices))
        return RowGroups(indices, {field: self.codes[field].take(representatives) for field in fields})

    def _fit_product(self, start: Product, groups: RowGroups, sweep_count: int) -> Product:
        """Fits a product to the residuals by alternating Newton steps, one field at a time."""
        product, group_count = dict(start), groups.indices.max() + 1
        residual, curvature = (
            sum_by_code(groups.indices, values[self.fitted], group_count) for values in (self.residual, self.curvature)
        )
        sums = {
            field: FieldSums(codes, self.sizes[field], residual, curvature, self.fitted.stop)
            for field, codes in groups.codes.items()
        }
        factors = {field: numbers.take(groups.codes[field]) for field, numbers in product.items()}
        for field in sweep_count * [*product]:
            others = functools.reduce(np.multiply, (factor for other, factor in factors.items() if other != field))
            product[field] = sums[field].solve_numbers(others)[0]
            factors[field] = product[field].take(groups.codes[field])
        return product

    def _confirm_product(self, product: Product) -> tuple[float, float]:
        """Returns the held-out Newton step along `product` and its gain, or zeros if its slope is not significant."""
        values = self._values(product, self.held_out).astype(float)
        slopes = self.residual[self.held_out] * values
        if slopes.sum() <= SIGNIFICANT * math.sqrt(sum_products(slopes, slopes)):
            return 0.0, 0.0
        step = slopes.sum() / (sum_products(self.curvature[self.held_out], np.square(values)) + 1e-12)
        return float(step), float(step * slopes.sum() / 2 / len(slopes))
