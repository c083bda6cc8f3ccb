"""The agents. Every kind is an `AgentKind`, from `base`."""
