"""Amazon reviews (He and McAuley, 2016): is this the item that the user reviews next, as in the DIN paper?

    gainjax --config amazon --config.data.path=AmazonElectronics_x1/    # the BARS splits, with lists
    gainjax --config amazon --config.data.path=FOLDER                   # train, valid, test, events and items

On the 185,060 training rows of Grocery: about a minute on two cores, for a test AUC of about 0.81. gainjax has not
been run on Electronics.
"""

from pathlib import Path

from gainjax import default_config
from gainjax.data.fields import Categorical
from gainjax.data.recipe import SideTable


def get_config(path=""):
    config = default_config()
    data = config.data
    data.sample = "amazon"
    data.group = "user_id"
    data.history.fields = ("item_id", "category")
    if not path or any(Path(path).expanduser().glob("events.*")):
        data.fields = (Categorical("item_id"), Categorical("category"))
        data.side_tables = (SideTable("items", key="item_id"),)
        data.split_method = "shuffled"
        data.history.events, data.history.user, data.history.time = "events.*", "user_id", "time"
    else:
        data.fields = (Categorical("item_id"), Categorical("category", column="cate_id"))
        data.history.lists = ("item_history", "cate_history")
        data.split_method = "longest_history"  # the rows are shuffled, and there is no validation file
    config.model.name = "autoattention"
    config.model.dim = 32
    config.model.hidden = (200, 80)
    config.model.activation = "prelu"
    config.model.dropout = 0.0
    config.model.recency = 1.0
    return config
