"""Generated logs with events and side tables, in the raw formats of the presets that have histories."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gainjax.data.writing import write_table

PLANTED = "users click more in the category that their history favours"
DAY = 86_400
PIECE_ROWS = 1_000_000
VISIT_EVENTS = 5  # a minute apart, so that there are sessions

Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class World:
    """Items with a category and a brand, and users who each favour one category."""

    impressions: int = 100_000
    events: int = 1_000_000
    users: int = 50_000
    items: int = 2_000
    categories: int = 20
    brands: int = 300

    def attribute(self, ids: np.ndarray, size: int, salt: int = 0) -> np.ndarray:
        """A value below `size` that stays with each id."""
        return (((ids.astype(np.uint64) + salt * 7919) * 0x9E3779B97F4A7C15 >> 40) % size).astype(np.int64)

    def event_log(self, start: int, days: int) -> Iterator[Columns]:
        for rng, rows in self._pieces(self.events, seed=0):
            visit = np.arange(rows) // VISIT_EVENTS
            log = self._choices(rng, rng.integers(0, self.users, rows)[visit], favoured_share=0.6)
            yield log | {
                "time": start + rng.integers(0, days * DAY, rows)[visit] + 60 * (np.arange(rows) % VISIT_EVENTS)
            }

    def impression_log(self, start: int, days: int) -> Iterator[Columns]:
        for rng, rows in self._pieces(self.impressions, seed=1):
            log = self._choices(rng, rng.integers(0, self.users, rows), favoured_share=0.3)
            is_favoured = log["category"] == self.attribute(log["user"], self.categories)
            logit = -2.5 + 2 * is_favoured + self.attribute(log["item"], 100) / 100
            labels = (rng.logistic(size=rows) < logit).astype(np.int8)
            yield log | {"time": start + rng.integers(0, days * DAY, rows), "label": labels}

    def catalogue(self, items: np.ndarray) -> Columns:
        return {"item": items, "category": items % self.categories, "brand": self.attribute(items, self.brands, 1)}

    def _choices(self, rng: np.random.Generator, users: np.ndarray, favoured_share: float) -> Columns:
        items = ((self.items + 1.0) ** rng.random(len(users)) - 1).astype(np.int64)
        favoured = items - items % self.categories + self.attribute(users, self.categories)
        return {"user": users} | self.catalogue(np.where(rng.random(len(users)) < favoured_share, favoured, items))

    def _pieces(self, rows: int, seed: int) -> Iterator[tuple[np.random.Generator, int]]:
        return ((np.random.default_rng([seed, at]), min(PIECE_ROWS, rows - at)) for at in range(0, rows, PIECE_ROWS))


def write_taobao(world: World, folder: Path) -> None:
    start, users, ads = 1_494_028_800, np.arange(world.users), world.catalogue(np.arange(world.items))
    sizes = {"cms_segid": 97, "cms_group_id": 13, "final_gender_code": 2, "age_level": 7, "pvalue_level": 3}
    sizes |= {"shopping_level": 3, "occupation": 2, "new_user_class_level ": 4}  # the space is in the real file too
    _write(folder / "user_profile.csv", [{"userid": users} | _attributes(world, users, sizes)])
    features = _attributes(world, ads["item"], {"campaign_id": world.items // 2, "customer": world.items // 4})
    features |= {"brand": ads["brand"], "price": 9.5 + world.attribute(ads["item"], 500, 9)}
    _write(folder / "ad_feature.csv", [{"adgroup_id": ads["item"], "cate_id": ads["category"]} | features])

    def impressions(log: Columns) -> Columns:
        columns = {"user": log["user"], "time_stamp": log["time"], "adgroup_id": log["item"]}
        pids = pa.array(["430548_1007", "430539_1007"]).take(log["time"] % 2)
        return columns | {"pid": pids, "nonclk": 1 - log["label"], "clk": log["label"]}

    def events(log: Columns) -> Columns:
        kinds = pa.array(["cart", "fav", "buy", *["pv"] * 58]).take(log["time"] % 61)
        columns = {"user": log["user"], "time_stamp": log["time"], "btag": kinds}
        return columns | {"cate": log["category"], "brand": log["brand"]}

    _write(folder / "raw_sample.csv", map(impressions, world.impression_log(start, 8)))
    _write(folder / "behavior_log.csv", map(events, world.event_log(start - 4 * DAY, 12)))


def write_kuairand(world: World, folder: Path) -> None:
    start, users, videos = 1_650_844_800, np.arange(world.users), world.catalogue(np.arange(world.items))
    sizes = {"user_active_degree": 4, "is_video_author": 2, "follow_user_num_range": 8, "fans_user_num_range": 6}
    sizes |= {"register_days_range": 7, "onehot_feat0": 2, "onehot_feat1": 7}
    _write(folder / "users.csv", [{"user_id": users} | _attributes(world, users, sizes)])
    features = _attributes(world, videos["item"], {"upload_type": 9, "music_type": 5})
    _write(
        folder / "videos.csv",
        [{"video_id": videos["item"], "author_id": videos["brand"], "tag": videos["category"]} | features],
    )

    def events(log: Columns) -> Columns:
        return {"user_id": log["user"], "video_id": log["item"], "time_ms": 1000 * log["time"]}

    def impressions(log: Columns) -> Columns:
        dates = pc.strftime(pa.array(log["time"]).cast(pa.timestamp("s")), "%Y%m%d").cast(pa.int64())
        columns = {"date": dates, "hourmin": log["time"] % DAY // 3600 * 100, "tab": log["time"] % 3}
        return events(log) | columns | {"is_click": log["label"]}

    _write(folder / "impressions.csv", map(impressions, world.impression_log(start, 14)))
    _write(folder / "events.csv", map(events, world.event_log(start - 14 * DAY, 28)))


def write_amazon(world: World, folder: Path) -> None:
    start, items = 1_357_000_000, world.catalogue(np.arange(world.items))
    _write(folder / "items.csv", [{"item_id": items["item"], "category": items["category"]}])

    def events(log: Columns) -> Columns:
        return {"user_id": log["user"], "item_id": log["item"], "time": log["time"]}

    _write(folder / "train.csv", (events(log) | {"label": log["label"]} for log in world.impression_log(start, 200)))
    _write(folder / "events.csv", map(events, world.event_log(start - 200 * DAY, 400)))


HISTORY_SAMPLES: dict[str, Callable[[World, Path], None]] = {
    "amazon": write_amazon,
    "kuairand": write_kuairand,
    "taobao": write_taobao,
}


def _attributes(world: World, ids: np.ndarray, sizes: dict[str, int]) -> Columns:
    return {name: world.attribute(ids, size, salt) for salt, (name, size) in enumerate(sizes.items(), 2)}


def _write(file: Path, pieces: Iterable[Columns]) -> None:
    write_table(file, map(pa.record_batch, pieces))
