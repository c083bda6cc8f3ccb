"""The `feishu` channel, for Feishu and Lark, on lark_oapi and its long connection."""
