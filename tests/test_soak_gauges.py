"""The soak's verdict on its gauges, which must be able to fail."""

from soak.gauges import rising, trends


def verdict(gauge, value_at):
    steady = {("kept", "journal"): 0}
    samples = [(10 * step, steady | {("kept", "archive"): step} | {gauge: value_at(step)}) for step in range(120)]
    return rising(trends(samples))


def test_a_slow_leak_is_a_fault():
    assert verdict(("memory", "work"), lambda step: 30 + step / 20) == ["memory of work went from 32.2 to 35.2"]
    assert verdict(("open files", "send"), lambda step: 7 + step // 15)
    assert verdict(("disk", "workspaces"), lambda step: step / 10)


def test_history_may_grow_with_each_request_but_no_faster():
    assert not verdict(("kept", "journal"), lambda step: 5 * step)
    assert verdict(("kept", "journal"), lambda step: step**2 / 50)


def test_warming_up_and_a_spike_are_no_leak():
    assert not verdict(("memory", "work"), lambda step: 300 if step == 110 else min(30 + step, 55))
