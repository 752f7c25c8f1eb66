"""Time `prepare` on generated files in Taobao's raw format: joins, histories and sessions included.

python -m benchmarks.histories [--impressions 5000000] [--events 50000000]
"""

import argparse
import functools
import json

from benchmarks.common import timed_preparation
from gainjax.data.history_samples import World, write_taobao

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--impressions", type=int, default=5_000_000)
    parser.add_argument("--events", type=int, default=50_000_000)
    args = parser.parse_args()
    # The numbers of users, ads, categories and brands are about those of the real files.
    world = World(args.impressions, args.events, users=1_100_000, items=840_000, categories=12_000, brands=460_000)
    print(json.dumps(vars(args) | timed_preparation("taobao", functools.partial(write_taobao, world))))
