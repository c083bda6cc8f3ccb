import pytest

from dropline.agents.prompt import Criterion, Mistake, check_plan

WORDS = ["", "Hi\nPad the minutes\r\n  on receipts.\n- Add tests\n把收据上的\n分钟补零", "yes"]


@pytest.mark.parametrize("quote", ["the minutes on receipts", "Add tests", "收据上的分钟", "yes"])
def test_a_real_phrase_carries_a_plan_however_it_is_wrapped(quote):
    check_plan([Criterion(quote, "It is so.")], WORDS)


@pytest.mark.parametrize(
    ("quote", "note"),
    [
        ("Pad the seconds on receipts", "misquoted"),
        ("分钟补零 yes", "misquoted"),
        *((quote, "trivial_quote") for quote in ("", " ", ".", "the", "Hi", "Pad the", "分钟")),
    ],
)
def test_one_invented_or_trivial_quote_sinks_the_plan(quote, note):
    with pytest.raises(Mistake, match=note):
        check_plan([Criterion("Pad the minutes", "Padded."), Criterion(quote, "It is so.")], WORDS)
