from contextlib import contextmanager

import chat_rig
from slack_server import Slack

ABILITIES = chat_rig.ABILITIES


@contextmanager
def rig_on(home):
    with Slack() as slack:
        settings = {"kind": "slack", "token_env": "SLACK_TOKEN", "app_token_env": "SLACK_APP_TOKEN"}
        yield chat_rig.ChatRig(home, slack, settings, {"SLACK_TOKEN": slack.token, "SLACK_APP_TOKEN": slack.app_token})
