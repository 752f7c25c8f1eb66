"""KuaiRand-Pure: short videos in a feed (Gao et al., 2022), 15 fields and the last 50 long views.

    gainjax --config kuairand --config.data.path=KuaiRand-Pure/    # as it is downloaded
    gainjax --config kuairand --config.data.path=FOLDER            # impressions, users, videos and events

Trains to 4 May 2022, validates on two days and tests on the last two. On 228,329 of the impressions: under a minute on
two cores, for a test AUC of about 0.745.
"""

from pathlib import Path

from gainjax import default_config
from gainjax.data.fields import Categorical, Rounded
from gainjax.data.recipe import SideTable

CATEGORIES = (
    *("user_id", "video_id", "author_id", "tag", "upload_type", "music_type", "tab", "user_active_degree"),
    *("is_video_author", "follow_user_num_range", "fans_user_num_range", "register_days_range"),
    *("onehot_feat0", "onehot_feat1"),
)


def get_config(path="", model="autoattention"):
    config = default_config()
    data = config.data
    data.sample = "kuairand"
    data.impressions = "impressions.*"
    data.label = "is_click"
    data.group = "user_id"
    data.fields = (
        *(Categorical(name, min_count=2) for name in CATEGORIES),
        Rounded("hour", column="hourmin", step=100, min_count=2),
    )
    data.time, data.valid_from, data.test_from = "date", "20220505", "20220507"
    data.side_tables = (SideTable("users", key="user_id"), SideTable("videos", key="video_id"))
    data.history.fields = ("video_id", "author_id", "tag")
    data.history.events, data.history.user, data.history.time = "events.*", "user_id", "time_ms"
    if path and any(Path(path).expanduser().glob("**/log_standard_*")):
        data.impressions = "**/log_standard_4_22_to_5_08*"
        data.side_tables = (
            SideTable("users", key="user_id", path="**/user_features*"),
            SideTable("videos", key="video_id", path="**/video_features_basic*"),
        )
        data.history.events, data.history.where = "**/log_standard_*", "long_view=1"
    config.model.name = model
    config.model.dim = 16
    config.model.hidden = (200, 80)
    config.model.activation = "prelu"
    config.model.initial_scale = 0.1
    config.model.recency = 0.5
    if model not in ("lr", "fm"):
        config.model.l2 = 3e-3
    if model.startswith(("autoattention", "dot_product", "cfi")):
        config.model.attention = "sigmoid"  # unlike a softmax it keeps the number of long views, which tells much
    return config
