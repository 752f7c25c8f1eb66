import jax
import numpy as np

from gainjax.data.rows import Rows
from gainjax.schema import ABSENT
from gainjax.training.feed import Feed
from gainjax.training.negatives import Pool
from tests.helpers import HISTORY_SCHEMA, history_rows

WINDOW = HISTORY_SCHEMA.history.window(negatives=True)


def drawn(items, kinds, event):
    pool = Pool.of(Rows({"ids/item": np.array(items)[:, None], "ids/kind": np.array(kinds)[:, None]}), WINDOW)
    draws = Pool(*map(jax.numpy.asarray, pool)).draw(np.tile(event, (3000, 1)), 0, 0)
    pairs, counts = np.unique(draws, axis=0, return_counts=True)
    assert np.ptp(counts) < 150
    return pairs.tolist()


def test_a_negative_is_any_distinct_target_with_another_first_id():
    items, kinds = [1, 1, 1, 1, 2, 2, 4], [7, 7, 7, 7, 5, 6, 9]
    assert drawn(items, kinds, [2, 5]) == [[1, 7], [4, 9]]
    assert drawn(items, kinds, [99, 5]) == [[1, 7], [2, 5], [2, 6], [4, 9]]
    assert drawn([3, 3], [1, 1], [3, 1]) == [[3, 1]]


def test_the_device_gathers_the_histories_of_the_host_and_a_negative_for_each_event():
    rows = history_rows(40)
    ids = np.asarray(Feed(rows, 40, 0, WINDOW).block(0).ids[0])
    assert sorted(ids[:, :20].tolist()) == sorted(rows.dense(WINDOW)[0].tolist())
    events, negatives = ids[:, 4:20:2], ids[:, 20::2]
    assert ((events == negatives) == (events == ABSENT)).all()
