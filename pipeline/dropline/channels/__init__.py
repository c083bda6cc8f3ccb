"""Where messages come from and go to. Each kind is a `ChannelKind`, from `base`."""
