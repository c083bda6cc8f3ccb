"""From a queued ticket to a pushed commit: the queue, an attempt, its checks, its review and its delivery."""
