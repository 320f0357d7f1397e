from modeltap.receivers.hub.watermark_buffer import WatermarkBuffer


def test_earlier_items_leave_with_the_first_that_is_due():
    buffer = WatermarkBuffer(hold_seconds=10, max_held=100)
    for now, event_time in enumerate([5, 7, 3]):
        buffer.add_item(event_time, "a", event_time, now)
    assert list(buffer.pop_due_items(9)) == []
    assert list(buffer.pop_due_items(10)) == [(3, False), (5, False)]
    buffer.add_item(4, "a", 4, 10)
    buffer.add_item(1, "b", 1, 10)
    assert list(buffer.pop_due_items(20)) == [(4, True), (7, False), (1, False)]
    assert len(buffer) == 0


def test_oldest_items_leave_early_above_the_limit():
    buffer = WatermarkBuffer(hold_seconds=10, max_held=2)
    for event_time in range(3):
        buffer.add_item(event_time, "a", event_time, 0)
    assert list(buffer.pop_due_items(0)) == [(0, False)]
