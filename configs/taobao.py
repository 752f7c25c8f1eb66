"""Taobao display ads (Alimama, 2018): 15 fields, a price and the last 50 page views, as in the AutoAttention paper.

    gainjax --config taobao --config.data.path=FOLDER          # Tianchi's four files, unpacked
    gainjax --config taobao --config.data.path=TaobaoAd_x1/    # the BARS splits, with lists

Epochs of about 5,000 steps: some 20 minutes each on two cores, going by the step benchmark. The best user-weighted
AUC on the BARS splits is about 0.58; gainjax has not been run on this data.
"""

from pathlib import Path

from gainjax import default_config
from gainjax.data.fields import Categorical, Scaled
from gainjax.data.recipe import SideTable

CATEGORIES = (
    *("adgroup_id", "pid", "cms_segid", "cms_group_id", "final_gender_code", "age_level", "pvalue_level"),
    *("shopping_level", "occupation", "new_user_class_level", "campaign_id", "customer", "cate_id", "brand"),
)
# The paper's λ, of a penalty λ·Σθ². Its other encoders have no released setting, and get that of DIN.
PENALTIES = {"autoattention": 1e-6, "maf": 3e-6, "dsin": 5e-6, "dot_product": 6e-6, "din_plus": 6e-6, "dien": 1e-4}


def get_config(path="", model="autoattention"):
    config = default_config()
    data = config.data
    data.sample = "taobao"
    data.label = "clk"
    data.history.fields = ("cate_id", "brand")
    if path and any(Path(path).expanduser().glob("train.*")):
        data.group = "userid"
        data.history.lists = ("cate_his", "brand_his")
        data.in_order = True
        min_count = 10  # as in the published scores on these splits
    else:
        data.group = "user"
        data.impressions = "raw_sample.*"
        data.side_tables = (SideTable("ad_feature", key="adgroup_id"), SideTable("user_profile", "userid", on="user"))
        data.time, data.valid_from, data.test_from = "time_stamp", "1494547200", "1494633600"  # 12 and 13 May, UTC
        data.history.events, data.history.user, data.history.time = "*behavior_log.*", "user", "time_stamp"
        data.history.event_columns = (("cate_id", "cate"),)
        data.history.where, data.history.since = "btag=pv", "1493769600"  # 3 May
        data.history.fewest, data.history.session_gap = 3, 1800
        min_count = 1
    data.fields = (
        Categorical("userid", column=data.group, min_count=min_count),
        *(Categorical(name, min_count=min_count) for name in CATEGORIES),
        Scaled("price"),
    )
    config.model.name = model
    config.model.dim = 64
    config.model.hidden = (200, 80)
    config.model.activation = "prelu"
    config.model.batch_norm = False
    config.model.dropout = 0.0
    config.model.initial_scale = 1e-4
    config.model.match = False
    config.model.l2 = 2 * next((value for name, value in PENALTIES.items() if model.startswith(name)), 1e-5)
    config.train.optimiser = "adagrad"
    config.train.rate = 0.01
    config.train.batch_size = 4096
    config.train.epochs = 10
    config.train.monitor = "gauc"
    config.train.min_gain = 1e-6
    config.train.patience = 1
    config.train.memory_gb = 8.0  # so that the events stay on the device
    return config
