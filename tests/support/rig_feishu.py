from contextlib import contextmanager

import chat_rig
from feishu_server import Feishu

ABILITIES = chat_rig.ABILITIES


@contextmanager
def rig_on(home):
    with Feishu() as feishu:
        settings = {"kind": "feishu", "app_id": feishu.BOT, "app_secret_env": "FEISHU_SECRET"}
        yield chat_rig.ChatRig(home, feishu, settings, {"FEISHU_SECRET": feishu.secret})
