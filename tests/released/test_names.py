"""Nothing that a release has offered goes away."""

from tests.released.names import collected, offered, released, words_in_source


def test_every_released_name_is_still_offered():
    today = collected(offered(), words_in_source())
    lost = {owner: set(names) - today[owner] for owner, names in released()}
    assert {owner: names for owner, names in lost.items() if names} == {}
