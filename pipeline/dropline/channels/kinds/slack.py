"""`kind: slack`, whose parts are in `channels/slack/`."""

from typing import TYPE_CHECKING

from dropline.channels.chat.settings import ChatSettings

if TYPE_CHECKING:
    from dropline.channels.chat.service import Service


class SlackSettings(ChatSettings, frozen=True):
    LIBRARIES = ("slack_sdk",)
    SECRETS = ("token", "app_token")
    SENDER = (r"[UWB][A-Z0-9]{7,}", 'Use "Copy member ID" in their Slack profile, which gives one like U024BE7LH.')
    ROOM = (r"[CGD][A-Z0-9]{7,}", "A Slack channel's id, such as C024BE91L, is at the foot of its details.")

    api_url: str = "https://slack.com/api"
    token_env: str | None = None
    token_file: str | None = None
    app_token_env: str | None = None
    app_token_file: str | None = None

    def service(self, name: str, *, is_patient: bool = False) -> "Service":
        from dropline.channels.slack.service import Slack

        return Slack(name, self, is_patient=is_patient)
