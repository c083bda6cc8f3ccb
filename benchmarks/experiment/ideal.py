"""What a scheduler with no cost of its own would do. It is arithmetic, and uses none of Dropline's code."""

import heapq

from .workload import AGENT_CALL, BATCH, router_call


def completions(messages, slots):
    """When each request is done, by its thread.

    Its router call starts as it arrives. It then takes the first free slot, in order of arrival, and holds it for the
    coding and three calls: the plan, the start of the coding, and the summary.
    """
    free_at, done = [0.0] * slots, {}
    for asked in sorted((each for each in messages if each.coding is not None), key=lambda each: each.at):
        start = max(asked.at + router_call(1), free_at[0])
        done[asked.thread] = start + 3 * AGENT_CALL + asked.coding
        heapq.heapreplace(free_at, done[asked.thread])
    return done


def batches(arrivals):
    """The size of each call of a router that takes all that is waiting the moment it is free."""
    waiting, free_at, sizes = sorted(arrivals), 0.0, []
    while waiting:
        start = max(free_at, waiting[0])
        sizes.append(sum(at <= start for at in waiting[:BATCH]))
        waiting, free_at = waiting[sizes[-1] :], start + router_call(sizes[-1])
    return sizes
