"""`kind: feishu`, whose parts are in `channels/feishu/`."""

from typing import TYPE_CHECKING

from dropline.channels.chat.settings import ChatSettings
from dropline.clock import Duration
from dropline.errors import Problems

if TYPE_CHECKING:
    from dropline.channels.chat.service import Service
    from dropline.config import Config


class FeishuSettings(ChatSettings, frozen=True):
    LIBRARIES = ("lark_oapi",)
    SECRETS = ("app_secret",)
    SENDER = (r"(ou|cli)_\w+", "Write their open id, which starts with ou_. A refused message of theirs shows it.")
    ROOM = (r"oc_\w+", "A group's chat id starts with oc_, and is in its settings.")

    api_url: str = "https://open.feishu.cn"
    app_id: str = ""
    app_secret_env: str | None = None
    app_secret_file: str | None = None
    write_pause: Duration = Duration(0.25)

    def service(self, name: str, *, is_patient: bool = False) -> "Service":
        from dropline.channels.feishu.service import Feishu

        return Feishu(name, self, is_patient=is_patient)

    def problems(self, config: "Config") -> Problems:
        if not self.app_id.startswith("cli_"):
            yield ("app_id",) * bool(self.app_id), "give the app's `app_id`, which starts with cli_."
        yield from super().problems(config)
