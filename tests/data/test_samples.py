import numpy as np

from gainjax.data.samples import SAMPLES, generate_table

AVAZU = SAMPLES["avazu"]


def compute_chi_square(labels, groups, subgroups):
    """Returns the chi-square per degree of freedom of the hypothesis that subgroups have their group's click rate."""
    rates = (np.bincount(groups, labels) / np.maximum(np.bincount(groups), 1))[groups]
    cells = np.unique(groups * (subgroups.max() + 1) + subgroups, return_inverse=True)[1]
    chi_square = (np.bincount(cells, labels - rates) ** 2 / np.bincount(cells, rates * (1 - rates))).sum()
    return chi_square / (cells.max() + 1 - len(np.unique(groups)))


def test_parts_with_one_seed_have_different_rows():
    first, second = (generate_table(AVAZU, 1000, 0, part_index) for part_index in range(2))
    assert first == generate_table(AVAZU, 1000, 0, 0)
    assert first["C14"] != second["C14"]


def test_value_effects_depend_on_seed_alone():
    def compare_parts(*tables):
        labels, codes = (np.concatenate([table[name] for table in tables]) for name in ("click", "C19"))
        return compute_chi_square(labels, codes, np.repeat([0, 1], list(map(len, tables))))

    reference = generate_table(AVAZU, 60_000, 0, 0)
    assert compare_parts(reference, generate_table(AVAZU, 30_000, 0, 1)) < 1.6
    assert compare_parts(reference, generate_table(AVAZU, 30_000, 1, 0)) > 2.5


def test_avazu_click_rate_is_independent_of_day_given_hour():
    table = generate_table(AVAZU, 200_000, 0, 0)
    days, hours = np.divmod(table["hour"].to_numpy() - 14102100, 100)
    assert compute_chi_square(table["click"].to_numpy(), hours, days) < 1.3
