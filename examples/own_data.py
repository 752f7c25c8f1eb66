"""From a table in memory to scores and an explanation. A pandas or polars frame serves as well."""

import numpy as np
import pyarrow as pa

import gainjax

rng = np.random.default_rng(0)
site, ad = rng.integers(0, 6, (2, 4000))
price = rng.lognormal(size=4000).round(2)
clicked = rng.logistic(size=4000) < 1.5 * (-1.0) ** (site + ad) - np.log(price + 0.01)
log = pa.table({"clicked": clicked, "site": site, "ad": ad, "price": price})

model = gainjax.fit(log, label="clicked", workdir="runs/own-data")

print("test AUC:", round(model.metrics["test"]["auc"], 2))
print("top interaction:", model.explain()["interactions"][0]["fields"])
print("one row:", model.predict({"site": 1, "ad": 3, "price": 0.99}))
print("two candidates:", model.rank({"site": 1}, [{"ad": 3, "price": 0.99}, {"ad": 4, "price": 2.5}]))
